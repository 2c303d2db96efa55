"""The output check on real numerics. Run with -s to see the figures that the benchmarks quote."""

import aiohttp
import pytest

from e2e.lab.process import Processes
from e2e.real_vllm.cpu_build import model_path
from e2e.real_vllm.servers import serve
from e2e.real_vllm.weights import altered, round_like_fp8, swap_halves
from vllm_fleet.api.rollout import Benchmark, Thresholds, Verify
from vllm_fleet.checks.verify import OldPods, verify
from vllm_fleet.checks.verify.reference import record_reference

FLOAT32 = ("--dtype=float32", "--max-model-len=512")
BFLOAT16 = ("--dtype=bfloat16", "--max-model-len=512")
UNTIMED = Verify(skip=["Benchmark"], timeout="10m")


@pytest.fixture(scope="module")
def processes(tmp_path_factory):
    return Processes(tmp_path_factory.mktemp("servers") / "logs")


async def results(stable, target, options=UNTIMED, **more):
    async with aiohttp.ClientSession() as session:
        checks = await verify(
            session,
            target=target,
            stable=stable,
            options=options,
            thresholds=Thresholds(max_latency_increase=100),
            prompts=None,
            same_model=True,
            **more,
        )
    print(f"\n{target.name} beside {stable.name if stable else 'a reference'}")
    for check in checks:
        print(f"  {check.name}: {check.result}, {check.stable} -> {check.target}. {check.message}")
    return {check.name: check.result for check in checks}


async def reference_of(endpoint):
    async with aiohttp.ClientSession() as session:
        return await record_reference(session, endpoint)


class TestGeneration:
    model = model_path("chat")

    @pytest.fixture(scope="class")
    @classmethod
    def float32(cls, processes):
        with serve(processes, "float32", cls.model, *FLOAT32) as endpoint:
            yield endpoint

    async def test_bfloat16_passes(self, processes, float32):
        with serve(processes, "bfloat16", self.model, *BFLOAT16) as target:
            found = await results(float32, target)
            in_place = await results(
                None, target, reference=await reference_of(float32), old_pods=OldPods.REPLACED
            )
        assert (found["smoke"], found["outputs"], found["generation"], in_place["outputs"]) == ("Pass",) * 4

    async def test_damaged_weights_fail_and_their_cure_goes_on(self, processes, float32, tmp_path):
        damaged = altered(self.model, tmp_path / "model", "self_attn.o_proj", swap_halves)
        with serve(processes, "damaged", damaged, *FLOAT32) as target:
            assert (await results(float32, target))["outputs"] == "Fail"
            assert (await results(target, float32))["outputs"] == "Warn"

    async def test_one_damaged_matrix_does_not_pass(self, processes, float32, tmp_path):
        damaged = altered(self.model, tmp_path / "model", "layers.15.mlp.down_proj", swap_halves)
        with serve(processes, "one-damaged-matrix", damaged, *FLOAT32) as target:
            assert (await results(float32, target))["outputs"] in ("Fail", "Inconclusive")

    async def test_a_meant_quantization_goes_on_through_every_check(self, processes, float32, tmp_path):
        rounded = altered(self.model, tmp_path / "model", "_proj", round_like_fp8)
        options = Verify(timeout="10m", benchmark=Benchmark(concurrency=2, requests=8, max_tokens=8))
        with serve(processes, "rounded", rounded, *FLOAT32, "--max-logprobs=0") as target:
            found = await results(float32, target, options, requantized=True)
        assert found["outputs"] in ("Pass", "Warn")
        assert {found[name] for name in ("generation", "benchmarkThroughput", "prefixCache", "kvCache")} == {
            "Pass"
        }


@pytest.mark.parametrize("name", ["embedder", "reranker"])
async def test_a_pooling_model_passes_in_bfloat16_and_fails_damaged(processes, tmp_path, name):
    model = model_path(name)
    damaged = altered(model, tmp_path / "model", "attention.output.dense", swap_halves)
    with serve(processes, f"{name}-float32", model, "--dtype=float32") as stable:
        with serve(processes, f"{name}-bfloat16", model, "--dtype=bfloat16") as target:
            assert (await results(stable, target))["outputs"] == "Pass"
        with serve(processes, f"{name}-damaged", damaged, "--dtype=float32") as target:
            assert (await results(stable, target))["outputs"] == "Fail"
