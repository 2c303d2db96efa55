import asyncio

import pytest

from tests.clients.kube.mock import until
from vllm_fleet.clients.kube.errors import Conflict
from vllm_fleet.clients.kube.workqueue import WorkQueue


async def test_a_key_runs_alone_and_once_more_if_added_meanwhile(background):
    queue, started, release = WorkQueue(), [], asyncio.Event()

    async def work(key):
        started.append(key)
        await release.wait()

    queue.add("a")
    queue.add("a")
    background(queue.run(work, workers=4))
    await until(lambda: started)
    for key in "aab":
        queue.add(key)
    await until(lambda: "b" in started)
    assert started == ["a", "b"]
    release.set()
    await until(lambda: queue.depth == 0)
    assert started == ["a", "b", "a"]


@pytest.mark.parametrize("delays", [(3600, 0.01), (0.01, 3600), (0, 3600), (1e-4, 3600), (-1, -2)])
async def test_the_earliest_timer_wins(delays):
    queue = WorkQueue()
    for delay in delays:
        queue.add_after("a", delay)
    await until(lambda: queue.depth)
    assert queue.depth == 1


async def test_failures_back_off_until_a_success(background, monkeypatch, caplog):
    queue, delays = WorkQueue(), []
    outcomes = [Conflict("stale"), 7, KeyError("bug"), KeyError("bug"), 7, KeyError("bug"), None]
    monkeypatch.setattr(queue, "add_after", lambda key, seconds: (delays.append(seconds), queue.add(key)))

    async def work(_):
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    queue.add("a")
    background(queue.run(work, workers=1))
    await until(lambda: not outcomes)
    assert delays == pytest.approx([0.02, 7, 0.5, 1, 7, 0.5], rel=0.21)
    assert [record.exc_info[0] for record in caplog.records] == [KeyError] * 3


async def test_cancelling_stops_the_work(background):
    queue, running = WorkQueue(), []

    async def work(_):
        running.append(asyncio.current_task())
        await asyncio.Event().wait()

    queue.add("a")
    task = background(queue.run(work, workers=2))
    await until(lambda: running)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
    assert running[0].cancelled()


async def test_a_key_that_can_wait_runs_though_others_are_always_due(background):
    queue, started = WorkQueue(), []

    async def work(key):
        started.append(key)
        if key == "busy" and len(started) < 1000:
            queue.add(key)

    queue.add("patient", can_wait=True)
    queue.add("busy")
    background(queue.run(work, workers=1))
    await until(lambda: "patient" in started)
    assert started.index("patient") == 100
