"""The endpoints that the kubelet probes, and that Prometheus scrapes."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

logger = logging.getLogger(__name__)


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
        app.router.add_get("/metrics", partial(_expose, metrics))
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        if port is not None:
            await web.TCPSite(runner, port=port).start()
        yield
    finally:
        await runner.cleanup()


async def _expose(metrics: CollectorRegistry, request: web.Request) -> web.Response:
    encode, content_type = choose_encoder(request.headers.get("Accept", ""))
    names = request.query.getall("name[]", [])
    chosen = metrics.restricted_registry(names) if names else metrics
    return web.Response(body=encode(chosen), headers={"Content-Type": content_type})
