import asyncio
from itertools import cycle

import pytest

from e2e.engine.asgi import Response
from tests.checks.verify.pods import verdict
from vllm_fleet.api.rollout import Benchmark, Verify

TIMED = Verify(skip=["Outputs"], benchmark=Benchmark(max_tokens=16))
SPECULATION = ("--speculative-config", '{"method": "ngram", "num_speculative_tokens": 4}')


async def steady(pod, clients, tokens=40):
    async def client(number):
        while True:
            await pod.serve_client(tokens + number % 3)

    await asyncio.gather(*map(client, range(clients)))


async def timed(pods, new, old):
    checks = await pods.verify(new, old, options=TIMED)
    return checks["benchmarkTTFT"], checks["benchmarkThroughput"]


@pytest.mark.parametrize("live", [0, 2, 12])
@pytest.mark.parametrize(("slowdown", "result"), [(1, "Pass"), (1.5, "Fail")])
async def test_live_traffic_neither_hides_a_slowdown_nor_makes_one(pods, background, live, slowdown, result):
    new, old = pods.start(slowdown=slowdown), pods.old()
    background(steady(old, live))
    _, throughput = await timed(pods, new, old)
    assert throughput.result == result
    assert throughput.node == (new.endpoint.node if result == "Fail" else None)
    assert ("of live traffic" in throughput.message) == bool(live)


@pytest.mark.parametrize(
    ("bursts", "result"), [([16], "Warn"), ([16, 0], "Pass")], ids=["always", "by turns"]
)
async def test_traffic_that_ebbs_during_a_round_does_not_fail_an_equal_build(pods, bursts, result):
    def report_a_burst_that_has_just_ended(path, request):
        if path == "/metrics" and not new.engine.scheduler.running and not old.engine.scheduler.running:
            return Response(f"vllm:num_requests_running {next(loads)}".encode())
        return None

    new, old, loads = pods.start(), pods.old(), cycle(bursts)
    old.intercept = report_a_burst_that_has_just_ended
    assert [check.result for check in await timed(pods, new, old)] == [result, result]


async def test_a_full_batch_does_not_fail_an_equal_build(pods, background):
    new, old = pods.start("--max-num-seqs", "4"), pods.old("--max-num-seqs", "4")
    background(steady(old, 4, tokens=3))
    assert "Fail" not in [check.result for check in await timed(pods, new, old)]


@pytest.mark.parametrize(
    ("old_flags", "knobs", "result"),
    [((), {}, "Pass"), ((), {"acceptance": 0.1}, "Warn"), (SPECULATION, {"slowdown": 2}, "Fail")],
    ids=["gains", "gains nothing on random words", "slower than an old build that speculates"],
)
async def test_speculation_is_not_taken_for_slowness(pods, old_flags, knobs, result):
    checks = await pods.verify(
        pods.start(*SPECULATION, **knobs), pods.old(*old_flags), options=Verify(skip=["Outputs"])
    )
    assert checks["benchmarkThroughput"].result == result
    assert (verdict(checks) == "Pass") == (result != "Fail")


async def test_both_sides_get_the_same_prompts_and_none_twice(pods):
    new, old = pods.start(), pods.old()
    await timed(pods, new, old)
    asked = [
        sorted(body["prompt"] for body in pod.requests if body.get("max_tokens") == 16) for pod in (new, old)
    ]
    assert asked[0] == asked[1]
    assert len(set(asked[0])) == len(asked[0]) >= 12


async def test_another_gpu_or_an_unknown_load_only_warns(pods):
    on_l4 = pods.start(slowdown=1.5, pod={"gpu_model": "L4"})
    for new, old, words in (
        (on_l4, pods.old(pod={"gpu_model": "H100"}), "from H100 to L4"),
        (pods.start(), pods.old("--disable-log-stats"), "does not report its load"),
    ):
        _, throughput = await timed(pods, new, old)
        assert throughput.result == "Warn"
        assert words in throughput.message


async def test_a_new_pod_that_serves_gets_no_filler(pods, background):
    new, old = pods.start(pod={"serving": True}), pods.old()
    background(steady(old, 6))
    assert "too high to match" in (await timed(pods, new, old))[1].message
    assert not any(body.get("max_tokens") == 32 for body in new.requests)


async def test_a_new_pods_own_traffic_only_warns(pods, background):
    new = pods.start()
    background(steady(new, 20))
    assert "new pod had more traffic" in (await timed(pods, new, pods.old()))[1].message


async def test_a_pooling_model_is_timed_by_the_text(pods):
    first_token, throughput = await timed(pods, pods.start(task="token_embed"), pods.old(task="token_embed"))
    assert (first_token.result, throughput.result) == ("Skipped", "Pass")
    assert throughput.target.endswith(" texts/s")


async def test_a_smaller_kv_cache_is_reported(pods):
    cache = (await pods.verify(pods.start("--gpu-memory-utilization", "0.8"), pods.old(), options=TIMED))[
        "kvCache"
    ]
    assert (cache.result, cache.stable, cache.target) == ("Warn", "600,274 tokens", "521,977 tokens")
    assert "gpuMemoryUtilization from 0.8 to 0.93" in cache.message


@pytest.mark.parametrize(
    ("old_flags", "new_flags", "fault", "result"),
    [
        ([], [], "no-prefix-cache", "Inconclusive"),
        ([], ["--no-enable-prefix-caching"], "", "Warn"),
        (["--no-enable-prefix-caching"], [], "no-prefix-cache", "Skipped"),
    ],
)
async def test_a_lost_prefix_cache_is_noticed(pods, old_flags, new_flags, fault, result):
    checks = await pods.verify(pods.start(*new_flags, fault=fault), pods.old(*old_flags), options=TIMED)
    assert checks["prefixCache"].result == result
