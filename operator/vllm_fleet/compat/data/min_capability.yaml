# The GPUs on which an engine setting fails or suffers. For one flag, the first row that matches a GPU counts.
#
#   flag, values  the setting; a checkpoint's quant_method counts as --quantization
#   from, to      the vLLM releases, inclusive. Without them, any image. If the image's release is unknown,
#                 a row that has either only warns
#   cuda          only builds for this CUDA major
#   backend       only with this attention backend; "default" means that none is chosen
#   below | on    the compute capabilities concerned
#   warn          what happens instead, if vLLM may still start
#   source        a URL, or a path in the vllm package
#
# Read in 0.8.5, 0.9.2, 0.10.2, 0.11.0, 0.12.0, 0.13.0, 0.14.1, 0.17.1, 0.20.0, 0.32.0 and 0.35.0. A range
# ends at the last release that was read with that floor. vllm/config/vllm.py enforces get_min_capability.
floors:
  - {flag: --dtype, values: [bfloat16], below: "8.0", source: vllm/platforms/cuda.py}

  - flag: --quantization
    values: [modelopt_fp4]
    to: "0.19.1"
    cuda: 12
    "on": "10.3"
    fix: Use a CUDA 13 build, since those for CUDA 12 have no FP4 kernel for this GPU.
    source: https://github.com/NVIDIA/Model-Optimizer/pull/2042
  - {flag: --quantization, values: [nvfp4], to: "0.8.5", below: "10.0", source: &methods vllm/model_executor/layers/quantization}
  - {flag: --quantization, values: [modelopt], to: "0.8.5", below: "8.9", source: *methods}
  # From 0.9, "modelopt" may turn out to be an FP4 checkpoint, so only the lower floor is certain.
  - {flag: --quantization, values: [fp8, awq_marlin, gptq_marlin, modelopt, modelopt_fp4], to: "0.13.0", below: "8.0", source: *methods}
  - {flag: --quantization, values: [modelopt_mxfp8], to: "0.17.1", below: "10.0", source: *methods}
  - {flag: --quantization, values: [modelopt_mixed], to: "0.20.0", below: "8.9", source: *methods}
  - {flag: --quantization, values: [mxfp4, gpt_oss_mxfp4, modelopt_mxfp8, fbgemm_fp8, experts_int8], below: "8.0", source: *methods}
  - {flag: --quantization, values: [marlin, gptq_marlin_24, qqq, hqq, rtn], below: "8.0", source: *methods}
  - {flag: --quantization, values: [fp_quant], below: "10.0", source: *methods}
  - {flag: --quantization, values: [fp8, awq, auto_awq, awq_marlin, modelopt, modelopt_fp4, modelopt_mixed, torchao, humming], below: "7.5", source: *methods}
  - {flag: --quantization, values: [gptq_marlin], to: "0.20.0", below: "7.5", source: *methods}
  - {flag: --quantization, values: [compressed-tensors, bitsandbytes, moe_wna16, quark], below: "7.0", source: *methods}
  - {flag: --quantization, values: [modelopt], to: "0.24.0", below: "8.9", warn: an FP8 checkpoint does not load, source: *methods}
  - {flag: --quantization, values: [modelopt], below: "8.0", warn: an FP8 checkpoint does not load, source: *methods}
  - {flag: --quantization, values: [fp8, fbgemm_fp8], below: "8.9", warn: "it relies on slower kernels, which not every model has", source: *methods}
  - {flag: --quantization, values: [modelopt_fp4], below: "10.0", warn: "it relies on slower kernels, which not every model has", source: *methods}

  - {flag: --kv-cache-dtype, values: &e4m3 [fp8, fp8_e4m3], backend: TRITON_ATTN, below: "8.9", source: &triton vllm/v1/attention/backends/triton_attn.py}
  - flag: --kv-cache-dtype
    values: *e4m3
    from: "0.11.0"
    to: "0.11.0"
    backend: default
    below: "8.9"
    source: https://github.com/vllm-project/vllm/issues/26431
  # FlashInfer, the one backend left for these GPUs, has needed 8.0 since.
  - {flag: --kv-cache-dtype, values: &fp8 [fp8, fp8_e4m3, fp8_e5m2], from: "0.35.0", backend: default, below: "8.0", source: vllm/v1/attention/backends/flashinfer.py}
  - {flag: --kv-cache-dtype, values: *fp8, below: "8.9", warn: it starts only with some attention backends, source: *triton}
