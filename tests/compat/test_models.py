import pytest

from tests.clients.hub.mock import CONFIG, GIB
from tests.compat.samples import env, fleet, labels, node
from vllm_fleet.compat.images.image import image_facts
from vllm_fleet.compat.images.reference import ImageReference
from vllm_fleet.compat.models.fit import model_findings
from vllm_fleet.compat.models.model import ModelFacts, model_facts
from vllm_fleet.compat.models.removed_flags import removed_flag_findings
from vllm_fleet.compat.models.settings import Settings
from vllm_fleet.compat.nodes.gfd import read_labels
from vllm_fleet.compat.placement import PodRequirements, evaluate_nodes
from vllm_fleet.compat.verdict import judge
from vllm_fleet.compat.versions import Version


def started(line, release="v0.33.0", cuda="12.9.1"):
    image = image_facts(ImageReference.parse(f"vllm/vllm-openai:{release}"), {"amd64": env(cuda)})
    return image.started_with(Settings.read(line.split()))


def summary(findings):
    return [f"{finding.severity} {finding.code}" for finding in findings]


@pytest.mark.parametrize(
    ("release", "line", "capability", "expected"),
    [
        ("v0.6.3", "--dtype bfloat16", "7.5", ["Error DtypeUnsupported"]),
        ("custom", "--dtype=bfloat16", "7.5", ["Error DtypeUnsupported"]),
        ("v0.29.0", "--dtype bfloat16", "8.9", []),
        ("v0.33.0", "--dtype bfloat16 --dtype auto", "7.5", []),
        ("v0.13.0", "--quant fp8", "7.5", ["Error QuantizationUnsupported"]),
        ("v0.14.1", "-q fp8", "7.5", ["Warning QuantizationUnsupported"]),
        ("custom", "-q fp8", "7.5", ["Warning QuantizationUnsupported"]),
        ("v0.99.0", "-q mxfp4", "7.5", ["Error QuantizationUnsupported"]),
        ("v0.11.0", "--kv_cache_dtype fp8", "8.6", ["Error QuantizationUnsupported"]),
        ("v0.11.0", "--kv-cache-dtype fp8", "8.9", []),
        ("v0.33.0", "--kv-cache-dtype fp8", "8.6", ["Warning QuantizationUnsupported"]),
        (
            "v0.33.0",
            "--kv-cache-dtype fp8 --attention-backend TRITON_ATTN",
            "8.6",
            ["Error QuantizationUnsupported"],
        ),
    ],
)
def test_floors_follow_the_release(release, line, capability, expected):
    judgement = judge(started(line, release), read_labels(labels(capability=capability)))
    assert summary(judgement.reasons) == expected
    assert (judgement.verdict == "Incompatible") == any("Error" in each for each in expected)


@pytest.mark.parametrize(("cuda", "fails"), [("12.9.1", True), ("13.0.2", False)])
def test_nvfp4_on_a_b300_needs_cuda_13(cuda, fails):
    judgement = judge(started("-q modelopt_fp4", "v0.19.1", cuda), read_labels(labels(capability="10.3")))
    assert ("Error QuantizationUnsupported" in summary(judgement.reasons)) == fails


@pytest.mark.parametrize(
    ("release", "line", "variable", "expected"),
    [
        ("0.14.1", "--disable-log-requests", "A", []),
        ("0.15.0", "--disable-log-requests", "A", ["Warning UnrecognizedArguments"]),
        ("0.33.0", "--disable_log_requests", "A", ["Error UnrecognizedArguments"]),
        (None, "--swap-space=4", "A", ["Warning UnrecognizedArguments"]),
        ("0.35.0", "", "VLLM_MARLIN_INPUT_DTYPE", ["Error VariableRemoved"]),
        ("0.33.0", "", "VLLM_MARLIN_INPUT_DTYPE", []),
        ("0.33.0", "", "VLLM_USE_V1", ["Warning VariableRemoved"]),
        ("0.33.0", "-q bitsandbytes --load-format bitsandbytes", "A", ["Warning PluginRequired"]),
    ],
)
def test_what_a_release_has_dropped(release, line, variable, expected):
    settings = Settings.read(line.split(), [{"name": variable, "value": "1"}])
    assert summary(removed_flag_findings(Version.parse(release), settings)) == expected


def review(line="", gib=14, memories=(80,), capability="9.0", **config):
    model = model_facts(None, CONFIG | config, {"model.safetensors": gib * GIB}, None)
    sized = {size: labels(capability=capability, pool=f"p{size}") for size in memories}
    nodes = [
        node(f"n{size}", found | {"nvidia.com/gpu.memory": str(size * 1024)}) for size, found in sized.items()
    ]
    image = started(line)
    return model_findings(model, image, evaluate_nodes(PodRequirements(image), fleet(*nodes)))


@pytest.mark.parametrize(
    ("line", "model", "expected"),
    [
        ("-tp 4", {}, []),
        ("-tp 8", {}, ["Error TensorParallelIndivisible"]),
        ("-tp 7", {}, ["Error TensorParallelIndivisible"]),
        ("-tp 7", {"model_type": "novel"}, ["Warning TensorParallelIndivisible"]),
        ("-tp 7", {"kv_lora_rank": 512}, []),
        ("-tp 8 --hf-overrides {}", {}, ["Warning TensorParallelIndivisible"]),
        ("-tp 8", {"text_config": {"num_attention_heads": 32, "num_key_value_heads": 4}}, []),
        ("", {"gib": 140}, ["Error OutOfGPUMemory"]),
        ("", {"gib": 78}, ["Warning OutOfGPUMemory"]),
        ("--gpu-memory-utilization 0.1", {}, ["Error OutOfGPUMemory"]),
        ("-tp 2", {"gib": 140}, []),
        ("-pp 2", {"gib": 140}, []),
        ("-dp 2", {"gib": 140}, ["Error OutOfGPUMemory"]),
        ("-dp 2", {"gib": 140, "num_experts": 64}, []),
        ("--cpu-offload-gb 80", {"gib": 140}, ["Warning OutOfGPUMemory"]),
        ("-q fp8", {"gib": 140}, []),
        ("", {"gib": 140, "torch_dtype": "float32"}, []),
        ("--dtype float32", {"gib": 140, "torch_dtype": "float32"}, ["Error OutOfGPUMemory"]),
        ("", {"gib": 40, "memories": (24, 80)}, ["Warning OutOfGPUMemory"]),
        ("", {"gib": 999, "memories": (0,)}, []),
        (
            "",
            {"capability": "7.5", "quantization_config": {"quant_method": "mxfp4"}},
            ["Error QuantizationUnsupported"],
        ),
        ("", {"quantization_config": {"quant_method": "bitsandbytes"}}, ["Warning PluginRequired"]),
    ],
)
def test_only_what_is_certain_to_fail_is_an_error(line, model, expected):
    assert summary(review(line, **model)) == expected


def test_the_sizes_that_work_are_named():
    assert "These sizes work: 1, 2, 4, 28." in review("-tp 8")[0].message


def test_weights_in_several_formats_count_once():
    shards = {f"model-0000{n}-of-00002.safetensors": 5 for n in (1, 2)}
    copies = ("consolidated.safetensors", "pytorch_model.bin", "original/model.safetensors", "model.gguf")
    assert model_facts(None, CONFIG, shards | dict.fromkeys(copies, 11), None).weight_bytes == 10


def test_a_malformed_config_tells_nothing():
    config = {
        "num_attention_heads": [8],
        "num_key_value_heads": 0,
        "quantization_config": 1,
        "model_type": {},
    }
    assert model_facts(None, config, {}, None) == ModelFacts()
