import asyncio
from contextlib import ExitStack

import aiohttp
import pytest

from e2e.load import Load
from tests.simulation.conftest import RunningEngine
from vllm_fleet.api.checks import Result
from vllm_fleet.api.evidence import Evidence
from vllm_fleet.api.rollout import Analyze, Thresholds
from vllm_fleet.engine.endpoint import Endpoint
from vllm_fleet.engine.monitor import Sides, monitor
from vllm_fleet.rollout.analysis import rule

SHORT = Analyze(duration="5s")


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield lambda *flags, **env: RunningEngine(stack, *flags, **env)


@pytest.fixture(scope="module")
def old():
    with ExitStack() as stack:
        yield RunningEngine(stack, LAB_BUILD='{"vllm": "0.9.2"}')


class Clock:
    now = 0.0

    async def sleep(self, seconds):
        self.now += seconds

    @property
    def injected(self):
        return {"clock": lambda: self.now, "sleep": self.sleep}


async def watch(stable, target, until, analyze=SHORT, evidence=None, **timing):
    """The reports up to the first that satisfies `until`."""
    reports = asyncio.Queue()

    async def sides():
        named = (("old", stable), ("new", target))
        return Sides(*([Endpoint(name, engine.url) for engine in side] for name, side in named))

    async with aiohttp.ClientSession() as session, asyncio.timeout(90), asyncio.TaskGroup() as tasks:
        run = monitor(session, sides, evidence or Evidence(), analyze, reports.put_nowait, **timing)
        task, seen = tasks.create_task(run), [await reports.get()]
        while not until(seen[-1]):
            seen.append(await reports.get())
        task.cancel()
    return seen


async def judged(stable, target):
    def ruling(observation):
        return rule(observation.evidence, SHORT, Thresholds())

    *_, last = await watch([stable], [target], lambda seen: ruling(seen).result is not Result.RUNNING)
    return last, ruling(last)


async def test_an_idle_equal_build_passes_on_synthetic_traffic_across_metric_names(old, start):
    observation, ruling = await judged(old, start())
    assert ruling.result is Result.PASS, ruling.message
    assert observation.evidence.stable.requests.synthetic > 50
    assert observation.evidence.stable.inter_token.samples > 0


async def test_a_slower_build_fails(old, start):
    _, ruling = await judged(old, start(LAB_SLOWDOWN="2"))
    assert ruling.result is Result.FAIL
    assert "at matched load" in ruling.message


async def test_an_idle_pooling_model_passes(start):
    _, ruling = await judged(*(start(model="org/embed", LAB_TOKEN_SECONDS="0.01") for _ in range(2)))
    assert ruling.result is Result.PASS, ruling.message


async def test_errors_that_only_clients_trigger_fail(old, start):
    new = start(LAB_ERROR_RATE="0.2", LAB_ERROR_TRIGGER="Tell me")
    with Load(old.url, "chat", clients=1), Load(new.url, "chat", clients=1):
        _, ruling = await judged(old, new)
    assert ruling.result is Result.FAIL
    assert ruling.message.startswith("errorRate")


async def test_a_hang_fails(old, start):
    _, ruling = await judged(old, start(LAB_FAULT="hang"))
    assert ruling.result is Result.FAIL
    assert ruling.message.startswith("stall")


async def test_it_carries_on_from_stored_evidence_and_sends_nothing_unless_allowed(old, start):
    new, analyze = start(), Analyze(duration="72h", synthetic_traffic=False)
    stored = Evidence(observed_seconds=72 * 3600 + 20)
    reports = await watch(
        [old],
        [new],
        lambda seen: seen.evidence.observed_seconds > 72 * 3600 + 70,
        analyze,
        stored,
        **Clock().injected,
    )
    observed = [report.evidence.observed_seconds - 72 * 3600 for report in reports]
    assert observed == pytest.approx([20, 35, 50, 60, 75])
    assert new.metric("http_requests_total") is None


async def test_absent_metrics_and_unreachable_pods_are_named(old, start):
    new = start("--disable-log-stats")
    (report,) = await watch([old], [new], lambda _: True)
    assert report.error == "new exposes no vLLM metrics: remove --disable-log-stats"
    new.process.kill()
    new.process.wait()
    (report,) = await watch([new], [old], lambda _: True)
    assert report.error.startswith("old cannot be reached")
    (report,) = await watch([old], [], lambda _: True)
    assert report.error == "no new pod is ready"
