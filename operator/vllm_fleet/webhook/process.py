"""Wires the webhook together and runs it until SIGTERM."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass

import kopf

from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.health import health_endpoints
from vllm_fleet.clients.kube.kopf_runtime import kopf_settings, supervise
from vllm_fleet.clients.kube.watchdog import Watchdog
from vllm_fleet.clients.registry.client import RegistryClient
from vllm_fleet.webhook.admission import Admission
from vllm_fleet.webhook.certificates import Certificates
from vllm_fleet.webhook.handlers import WEBHOOKS, handlers
from vllm_fleet.webhook.images import Images
from vllm_fleet.webhook.metrics import WebhookMetrics
from vllm_fleet.webhook.server import Server
from vllm_fleet.webhook.view import View

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Options:
    port: int
    certificates: Callable[[Kube], Certificates]
    host: str | None = None
    health_port: int | None = None
    fail_closed: bool = False
    kubeconfig: str | None = None
    context: str | None = None


async def run(options: Options, stop: asyncio.Event | None = None) -> None:
    # To kopf, each denial is a handler's failure.
    logging.getLogger("kopf.objects").setLevel(logging.CRITICAL)
    async with (
        Kube.connect(kubeconfig=options.kubeconfig, context=options.context) as kube,
        RegistryClient() as registry,
    ):
        view, metrics, certificates = View(kube), WebhookMetrics(), options.certificates(kube)
        images = Images(kube, registry, on_lookup=lambda result: metrics.lookups.labels(result).inc())
        admission = Admission(view, images, metrics, fail_closed=options.fail_closed)
        watchdog = Watchdog()
        watchdog.caches = list(view.caches)
        settings = kopf_settings()
        settings.admission.server = server = Server(
            host=options.host,
            port=options.port,
            tls=certificates.context,
            webhooks=WEBHOOKS,
            is_ready=view.is_full,
            metrics=metrics,
        )

        def is_ready() -> bool:
            return server.is_listening and view.is_full() and certificates.ready.is_set()

        async def announce() -> None:
            for event in (certificates.ready, *(cache.synced for cache in view.caches)):
                await event.wait()
            logger.info("Ready: reviewing GPU workloads on port %d", options.port)

        async with (
            health_endpoints(options.health_port, is_ready, metrics.registry, watchdog.problem),
            asyncio.TaskGroup() as group,
        ):
            jobs = (certificates.run(), announce(), *(cache.run() for cache in view.caches))
            tasks = [group.create_task(job) for job in jobs]
            try:
                tasks_of_kopf = await kopf.spawn_tasks(
                    registry=handlers(kube, admission),
                    settings=settings,
                    clusterwide=True,
                    standalone=True,
                    stop_flag=stop,
                )
                await supervise(tasks_of_kopf)
            finally:
                for task in tasks:
                    task.cancel()
                await images.close()
