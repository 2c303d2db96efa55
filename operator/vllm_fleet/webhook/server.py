"""The HTTPS listener that kopf's admission handlers are served through."""

import asyncio
import logging
import ssl
import time
from collections.abc import AsyncIterator, Callable, Collection

import kopf
import orjson
from aiohttp import web

from vllm_fleet.webhook.handlers import answer
from vllm_fleet.webhook.metrics import WebhookMetrics
from vllm_fleet.webhook.reviews import MalformedReview, read_review

logger = logging.getLogger(__name__)

# The API server takes requests of 3 MiB, and a review holds the object twice, with defaults and as JSON.
LARGEST_REVIEW_BYTES = 8 * 2**20
BODY_SECONDS = 10.0
DRAIN_SECONDS = 10.0


class Server:
    """For `settings.admission.server`. After an HTTP error, the webhook's failure policy decides."""

    def __init__(
        self,
        *,
        host: str | None,
        port: int,
        tls: ssl.SSLContext,
        webhooks: Collection[str],
        is_ready: Callable[[], bool],
        metrics: WebhookMetrics,
    ) -> None:
        self.is_listening = False
        self._host = host
        self._port = port
        self._tls = tls
        self._webhooks = webhooks
        self._is_ready = is_ready
        self._metrics = metrics

    async def __call__(self, admit: kopf.WebhookFn) -> AsyncIterator[kopf.WebhookClientConfig]:
        async def serve(request: web.Request) -> web.Response:
            webhook, arrived = request.path.removeprefix("/"), time.perf_counter()
            response = await self._answer(request, webhook, admit)
            self._metrics.duration.labels(webhook).observe(time.perf_counter() - arrived)
            return response

        app = web.Application(client_max_size=LARGEST_REVIEW_BYTES)
        # kopf would allow whatever comes to a path that it does not know.
        app.add_routes(web.post(f"/{webhook}", serve) for webhook in self._webhooks)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=DRAIN_SECONDS)
        await runner.setup()
        try:
            await web.TCPSite(runner, self._host, self._port, ssl_context=self._tls).start()
            self.is_listening = True
            yield {}  # Only a configuration that kopf manages would need our address.
            await asyncio.Event().wait()
        finally:
            self.is_listening = False
            await runner.cleanup()

    async def _answer(self, request: web.Request, webhook: str, admit: kopf.WebhookFn) -> web.Response:
        if not self._is_ready():
            return self._refuse(503, "Starting", "the gate is still reading the cluster")
        try:
            review = read_review(await _body(request))
        except web.HTTPRequestEntityTooLarge:
            return self._refuse(
                413, "TooLarge", f"the review is larger than {LARGEST_REVIEW_BYTES >> 20} MiB"
            )
        except (TimeoutError, ConnectionError):
            return self._refuse(408, "Incomplete", "the review did not arrive in full")
        except MalformedReview as error:
            return self._refuse(400, "Malformed", f"not a valid AdmissionReview: {error}")
        try:
            reply = orjson.dumps(await answer(admit, webhook, review))
            return web.Response(body=reply, content_type="application/json")
        except Exception:
            logger.exception("Failed to answer a review at /%s", webhook)
            self._metrics.internal_errors.inc()
            return self._refuse(500, "InternalError", "the gate failed; its log says why")

    def _refuse(self, status: int, reason: str, message: str) -> web.Response:
        self._metrics.refusals.labels(reason).inc()
        return web.Response(status=status, text=f"{message}\n")


async def _body(request: web.Request) -> bytes:
    if (size := request.content_length or 0) > LARGEST_REVIEW_BYTES:
        raise web.HTTPRequestEntityTooLarge(LARGEST_REVIEW_BYTES, size)
    if request.content.is_eof():  # It came with the headers, as most do, and needs no timer.
        return await request.read()
    async with asyncio.timeout(BODY_SECONDS):
        return await request.read()
