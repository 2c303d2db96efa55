"""The endpoints that the kubelet probes, and that Prometheus scrapes."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder


@asynccontextmanager
async def health_endpoints(
    port: int | None, is_ready: Callable[[], bool], metrics: CollectorRegistry | None = None
) -> AsyncIterator[None]:
    """/healthz answers while the event loop turns, and /readyz once the caches are full."""

    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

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
    return web.Response(body=encode(metrics), headers={"Content-Type": content_type})
