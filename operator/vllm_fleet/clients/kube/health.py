"""The endpoints that the kubelet probes, and that Prometheus scrapes."""

import logging
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from typing import Any, TypeVar

from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.aiohttp import make_aiohttp_handler

from vllm_fleet.clients.kube.informer import Informer

logger = logging.getLogger(__name__)


K = TypeVar("K")
R = TypeVar("R")

# Every request has a deadline, and a quiet watch reconnects, well within this.
STUCK_SECONDS = 300.0
DRAIN_SECONDS = 10.0


class Watchdog:
    """Tells a process that is stuck from one that only waits for the API server."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.caches: list[Informer[Any]] = []
        self._clock = clock
        self._running: dict[str, float] = {}
        self._last_moved: dict[Informer[Any], tuple[int, float]] = {}

    @contextmanager
    def watching(self, task: str) -> Iterator[None]:
        self._running[task] = self._clock()
        try:
            yield
        finally:
            del self._running[task]

    def watched(self, work: Callable[[K], Awaitable[R]]) -> Callable[[K], Awaitable[R]]:
        async def run(key: K) -> R:
            with self.watching(f"the reconcile of {key}"):
                return await work(key)

        return run

    def problem(self) -> str | None:
        """What is stuck, if anything. A watch that fails and tries again is moving."""
        now = self._clock()
        for cache in self.caches:
            heartbeats, since = self._last_moved.get(cache, (None, now))
            if heartbeats != cache.heartbeats:
                self._last_moved[cache] = (cache.heartbeats, now)
            elif now - since > STUCK_SECONDS:
                return f"the watch of {cache.resource.plural} has not moved for {now - since:.0f} s"
        for task, since in self._running.items():
            if now - since > STUCK_SECONDS:
                return f"{task} has run for {now - since:.0f} s"
        return None


@asynccontextmanager
async def health_endpoints(
    port: int | None,
    is_ready: Callable[[], bool],
    metrics: CollectorRegistry | None = None,
    problem: Callable[[], str | None] = lambda: None,
) -> AsyncIterator[None]:
    """/healthz answers while there is no `problem`, and /readyz once the caches are full."""

    async def alive(_: web.Request) -> web.Response:
        if stuck := problem():
            logger.error("Asking for a restart: %s", stuck)
        return web.Response(text=f"{stuck or 'ok'}\n", status=500 if stuck else 200)

    async def ready(_: web.Request) -> web.Response:
        return web.Response(text="ok\n") if is_ready() else web.Response(text="starting\n", status=503)

    app = web.Application()
    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready)])
    if metrics is not None:
        app.router.add_get("/metrics", make_aiohttp_handler(metrics))
    async with nullcontext() if port is None else listening(app, port):
        yield


@asynccontextmanager
async def listening(
    app: web.Application, port: int, host: str | None = None, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=DRAIN_SECONDS)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port, ssl_context=tls).start()
        yield
    finally:
        await runner.cleanup()
