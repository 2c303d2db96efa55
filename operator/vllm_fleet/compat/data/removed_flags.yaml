# What vLLM has dropped. `last` is the last release that was read with it, and `gone` the first without.
# A release between the two, or an unknown one, gets a warning.
# `fix` names what takes its place. Without one it can simply be removed, and `needless` may say why.
#
# Read in 0.8.5, 0.9.2, 0.10.2, 0.11.0, 0.12.0, 0.13.0, 0.14.1, 0.17.1, 0.20.0, 0.24.0, 0.28.0 and 0.32.0 to 0.35.0.

# From vllm/engine/arg_utils.py and the front end's cli_args.py. A flag that is the prefix of a living one
# does not belong here, since vLLM takes it for an abbreviation.
flags:
  - last: "0.9.2"
    gone: "0.10.2"
    names: [--enable-prompt-adapter, --long-lora-scaling-factors, --max-prompt-adapter-token, --max-prompt-adapters,
      --multi-step-stream-outputs, --num-scheduler-steps, --prompt-adapters, --qlora-adapter-name-or-path,
      --tokenizer-pool-extra-config, --tokenizer-pool-size, --tokenizer-pool-type, --use-v2-block-manager]
  - {last: "0.9.2", gone: "0.10.2", names: [--enable-reasoning], needless: --reasoning-parser is enough.}
  - last: "0.10.2"
    gone: "0.11.0"
    names: [--disable-async-output-proc, --max-seq-len-to-capture, --preemption-mode, --scheduler-delay-factor]
  - last: "0.11.0"
    gone: "0.12.0"
    names: [--enable-lora-bias, --eplb-log-balancedness, --eplb-step-interval, --eplb-window-size,
      --lora-extra-vocab-size, --num-lookahead-slots, --num-redundant-experts, --override-pooler-config]
  - last: "0.11.0"
    gone: "0.12.0"
    names: [--guided-decoding-backend, --guided-decoding-disable-additional-properties,
      --guided-decoding-disable-any-whitespace, --guided-decoding-disable-fallback]
    fix: Use --structured-outputs-config.
  - {last: "0.11.0", gone: "0.12.0", names: [--rope-scaling, --rope-theta], fix: Use --hf-overrides.}
  - last: "0.12.0"
    gone: "0.13.0"
    names: [--cuda-graph-sizes, --disable-mm-preprocessor-cache, --enable-multimodal-encoder-data-parallel]
  - {last: "0.12.0", gone: "0.13.0", names: [--task], fix: Use --runner and --convert.}
  - {last: "0.14.1", gone: "0.17.1", names: [--disable-log-requests], needless: requests are not logged by default.}
  - {last: "0.14.1", gone: "0.17.1", names: [--logits-processor-pattern]}
  - {last: "0.17.1", gone: "0.20.0", names: [--disable-frontend-multiprocessing, --swap-space]}
  - last: "0.24.0"
    gone: "0.28.0"
    names: [--calculate-kv-scales, --max-long-partial-prefills, --max-num-partial-prefills, --override-attention-dtype]
  - {last: "0.34.0", gone: "0.35.0", names: [--disable-cascade-attn, --log-config-file, --mamba-cache-mode]}

# From removed_environment_variables in vllm/envs.py.
fatalVariables:
  - {last: "0.33.0", gone: "0.34.0", names: [VLLM_MARLIN_INPUT_DTYPE]}

# From environment_variables in vllm/envs.py.
variables:
  - {last: "0.11.0", gone: "0.12.0", names: [VLLM_USE_V1, VLLM_USE_TRITON_FLASH_ATTN]}
  - {last: "0.14.1", gone: "0.17.1", names: [VLLM_ATTENTION_BACKEND], fix: Use --attention-backend.}
  - {last: "0.14.1", gone: "0.17.1", names: [VLLM_ALL2ALL_BACKEND, VLLM_FLASH_ATTN_VERSION, VLLM_TORCH_PROFILER_DIR]}
  - {last: "0.17.1", gone: "0.20.0", names: [VLLM_SLEEP_WHEN_IDLE]}
  - last: "0.20.0"
    gone: "0.24.0"
    names: [VLLM_MXFP4_USE_MARLIN, VLLM_RPC_TIMEOUT, VLLM_USE_FLASHINFER_MOE_FP4, VLLM_USE_FLASHINFER_MOE_FP8]
  - {last: "0.28.0", gone: "0.32.0", names: [VLLM_ENGINE_ITERATION_TIMEOUT_S]}
  - {last: "0.33.0", gone: "0.34.0", names: [VLLM_USE_V2_MODEL_RUNNER]}

# From vllm/model_executor/layers/quantization/__init__.py.
methods:
  - {last: "0.9.2", gone: "0.10.2", names: [aqlm, marlin, qqq], fix: &other Use a model that is quantized another way.}
  - {last: "0.14.1", gone: "0.17.1", names: [bitblas, deepspeedfp, gptq_bitblas, gptq_marlin_24, hqq, rtn], fix: *other}
  - {last: "0.20.0", gone: "0.24.0", names: [gguf], fix: &plugin Make sure that the image has vLLM's plugin for it.}
  - {last: "0.24.0", gone: "0.28.0", names: [bitsandbytes], fix: *plugin}
  - {last: "0.33.0", gone: "0.34.0", names: [fp_quant], fix: *other}
