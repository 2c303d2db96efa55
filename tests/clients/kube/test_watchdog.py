import asyncio
from types import SimpleNamespace

import aiohttp
import pytest

from e2e.framework.installation import free_port
from tests.clients.kube.mock import until
from vllm_fleet.clients.kube.health import STUCK_SECONDS, Watchdog, health_endpoints
from vllm_fleet.clients.kube.informer import Informer
from vllm_fleet.clients.kube.resources import PODS
from vllm_fleet.controllers.leader_tasks import LeaderTasks


@pytest.fixture
def time():
    return SimpleNamespace(now=0)


@pytest.fixture
def watchdog(time):
    return Watchdog(lambda: time.now)


async def test_a_watch_that_keeps_failing_moves_and_one_that_stopped_trying_does_not(
    kube, server, background, watchdog, time
):
    pauses = asyncio.Queue()
    server.failures = [503] * 9
    cache = Informer(kube, PODS, trim=dict, on_change=print, sleep=lambda _: pauses.get())
    watchdog.caches = [cache]
    background(cache.run())
    await until(lambda: server.requests)
    assert watchdog.problem() is None

    time.now += STUCK_SECONDS + 1
    pauses.put_nowait(None)
    await until(lambda: len(server.requests) == 2)
    assert watchdog.problem() is None

    time.now += STUCK_SECONDS + 1
    assert "the watch of pods has not moved" in watchdog.problem()


async def test_a_reconcile_that_never_ends_fails_the_probe(background, watchdog, time):
    port, started, finish = free_port(), asyncio.Event(), asyncio.Event()

    async def reconcile(_):
        started.set()
        await finish.wait()

    async def probe():
        async with aiohttp.request("GET", f"http://127.0.0.1:{port}/healthz") as reply:
            return reply.status, await reply.text()

    async with health_endpoints(port, lambda: True, problem=watchdog.problem):
        task = background(watchdog.watched(reconcile)("chat"))
        await started.wait()
        assert await probe() == (200, "ok\n")
        time.now += STUCK_SECONDS + 1
        assert await probe() == (500, "the reconcile of chat has run for 301 s\n")
        finish.set()
        await task
        assert await probe() == (200, "ok\n")


async def test_a_leader_that_never_catches_up_is_stuck(background, watchdog, time):
    started = asyncio.Event()

    async def catch_up():
        started.set()
        await asyncio.Future()

    unused = dict.fromkeys(("kube", "cluster", "queue", "hub", "images", "session", "instrument"))
    background(
        LeaderTasks(**unused, shared_caches=[SimpleNamespace(catch_up=catch_up)], watchdog=watchdog).lead()
    )
    await started.wait()
    time.now += STUCK_SECONDS + 1
    assert "catching up" in watchdog.problem()
