import pytest

from tests.manifests.samples import spec
from vllm_fleet.api.findings import Refusal
from vllm_fleet.compat.models.arguments import check_arguments, quantization, serve_arguments


@pytest.mark.parametrize(
    ("gpus", "extra", "added"),
    [
        (1, "", ""),
        (8, "", "--tensor-parallel-size 8"),
        (8, "-pp 2 --data_parallel_size=2", "--tensor-parallel-size 2"),
        (8, "-pcp 2 -dcp 2", "--tensor-parallel-size 4"),
        (8, "-t 4", ""),
        (1, "--host :: --model-impl auto --quantization-config {} --seed -1 -O3 -cc.a 1 -cc.b 2", ""),
    ],
)
def test_tensor_parallelism_takes_the_gpus_that_are_left(gpus, extra, added):
    inputs = spec(gpus={"count": gpus}, engine={"extraArgs": extra.split()})
    check_arguments(inputs)
    assert serve_arguments(inputs) == ["org/model", *added.split(), *extra.split()]


def test_only_fields_that_are_set_pass_flags():
    inputs = spec(model={"name": "m", "servedName": "chat"}, engine={"gpuMemoryUtilization": 0.9})
    assert serve_arguments(inputs) == ["m", "--served-model-name", "chat", "--gpu-memory-utilization", "0.9"]


@pytest.mark.parametrize(
    ("extra", "problem"),
    [
        *[([flag, "x"], "repeats --dtype") for flag in ("--dtype", "--dty", "--dtype.key")],
        *[([flag], "repeats --quantization") for flag in ("-q", "-qfp8", "-q=fp8", "--quant=fp8")],
        *[([flag, "2"], "repeats --tensor-parallel-size") for flag in ("-tp", "-t", "--tensor_parallel")],
        *[([flag], "may not set --nnodes") for flag in ("--nnodes=2", "-n", "-n2")],
        (["--max-model-len=1", "--max_model_len=2"], "twice"),
        (["--model=other"], "may not set --model"),
        (["--config", "flags.yaml"], "may not set --config"),
        (["--api_key=secret"], "may not set --api-key"),
        (["--port", "9000"], "may not set --port"),
        (["--host", "localhost"], "cannot reach"),
        (["other/model"], "positional"),
        (["--seed", "1", "--", "x"], "positional"),
        (["--seed 1"], "one item"),
        (["-pp", "2"], "multiply to 4"),
        (["-pp", "$(SIZE)"], "no positive whole number"),
        (["-dp"], "no positive whole number"),
    ],
)
def test_extra_arguments_cannot_change_what_was_judged(extra, problem):
    engine = {"dtype": "half", "quantization": "awq", "tensorParallelSize": 2, "extraArgs": extra}
    with pytest.raises(Refusal, match=problem):
        check_arguments(spec(gpus={"count": 2}, engine=engine))


def test_the_quantization_is_the_same_however_it_is_spelt():
    by_fields = spec(engine={"quantization": "awq", "kvCacheDtype": "fp8"})
    by_flags = spec(engine={"extraArgs": ["-q", "awq", "--kv_cache_dtype=fp8"]})

    assert quantization(by_fields) == quantization(by_flags) == ("awq", "fp8")
    assert quantization(spec()) == quantization(spec(engine={"kvCacheDtype": "auto"})) != ("awq", "fp8")
