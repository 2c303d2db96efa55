"""Wires the operator together and runs it until SIGTERM."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import aiohttp
import kopf

from vllm_fleet.controller import handlers
from vllm_fleet.controller.auditing import Auditing
from vllm_fleet.controller.cluster import Cluster
from vllm_fleet.controller.leading import Duties
from vllm_fleet.controller.metrics import Metrics
from vllm_fleet.controller.records import Key
from vllm_fleet.controller.roll import roll
from vllm_fleet.gate.images import Images
from vllm_fleet.hub.client import HubClient
from vllm_fleet.kube.client import Kube
from vllm_fleet.kube.embedding import supervise
from vllm_fleet.kube.errors import KubeError, NotFound
from vllm_fleet.kube.health import health_endpoints
from vllm_fleet.kube.lease import Candidacy, Election, Leadership
from vllm_fleet.kube.queue import WorkQueue
from vllm_fleet.kube.resources import COMPATIBILITY_POLICIES, VLLM_DEPLOYMENTS
from vllm_fleet.kube.transport import Transport
from vllm_fleet.kube.watchdog import Watchdog
from vllm_fleet.registry.client import RegistryClient

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0


async def run(
    *,
    kubeconfig: str | None = None,
    context: str | None = None,
    health_port: int | None = None,
    candidacy: Candidacy | None = None,
    namespace: str | None = None,
) -> None:
    ready, metrics, watchdog = asyncio.Event(), Metrics(), Watchdog()
    async with (
        Kube.connect(kubeconfig=kubeconfig, context=context, scope=namespace) as kube,
        _leadership(kube, candidacy) as leadership,
        RegistryClient() as registry,
        HubClient() as hub,
        # For the pods, which no proxy should stand before.
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session,
        health_endpoints(health_port, ready.is_set, metrics.registry, watchdog.problem),
    ):
        stop = asyncio.Event()
        _set_on_signals(stop)
        if not await _wait_for_crds(kube, stop, through_outage=candidacy is not None):
            return
        queue: WorkQueue[Key] = WorkQueue()
        cluster, images = Cluster(kube, queue), Images(kube, registry)
        caches = watchdog.caches = [*cluster.caches, roll(kube, cluster)]
        metrics.follow(cluster, caches, queue, leadership)
        duties = Duties(
            kube=kube,
            cluster=cluster,
            queue=queue,
            registry=registry,
            hub=hub,
            images=images,
            session=session,
            instrument=lambda reconcile: watchdog.watched(metrics.measured(reconcile)),
            watchdog=watchdog,
            shared_caches=caches if candidacy else (),
        )

        async def work() -> None:
            for cache in caches:
                await cache.synced.wait()
            ready.set()
            logger.info("Ready: watching VLLMDeployments in %s", namespace or "all namespaces")
            await leadership.run(duties.lead, duties.stand_by)

        async with asyncio.TaskGroup() as group:
            jobs = [*(cache.run() for cache in caches), work(), _stream(kube, cluster, stop)]
            if health_port is not None:  # Nobody could read the counts otherwise.
                jobs.append(Auditing(cluster, images, metrics).run())
            tasks = [group.create_task(job) for job in jobs]
            await stop.wait()
            for task in tasks:
                task.cancel()


def _set_on_signals(stop: asyncio.Event) -> None:
    """A container's first process ignores a signal that it has no handler for."""
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)


async def _stream(kube: Kube, cluster: Cluster, stop: asyncio.Event) -> None:
    """kopf gives up at an error inside a watch. All replicas may meet the same one, and must go on."""
    while True:
        tasks_of_kopf = await kopf.spawn_tasks(
            registry=handlers.handlers(kube, cluster),
            settings=handlers.settings(),
            clusterwide=kube.scope is None,
            namespaces=[kube.scope] if kube.scope else [],
            standalone=True,
        )
        _set_on_signals(stop)  # kopf has just taken them.
        try:
            await supervise(tasks_of_kopf)
        except Exception as error:
            logger.warning("Cannot follow vllmdeployments, will start again: %r", error)
        are_gone = False
        with suppress(KubeError):
            are_gone = not await _crds_exist(kube)
        if are_gone:
            raise NotFound("the CRDs have been deleted")
        await asyncio.sleep(_RETRY_SECONDS)


@asynccontextmanager
async def _leadership(kube: Kube, candidacy: Candidacy | None) -> AsyncIterator[Leadership]:
    if candidacy is None:
        yield Leadership()
        return
    unfenced = Transport(kube.transport.profile)
    try:
        yield Election(Kube(unfenced), candidacy, kube.transport.fence)
    finally:
        await unfenced.close()


async def _wait_for_crds(kube: Kube, stop: asyncio.Event, *, through_outage: bool) -> bool:
    """kopf discovers resources once, so a later CRD would never be watched. False if we are told to stop."""
    announced = None
    while not stop.is_set():
        try:
            if await _crds_exist(kube):
                break
            awaited = "the CRDs: vllm-fleet crds | kubectl apply --server-side -f -"
        except KubeError as error:  # Refusals too: a server that has just started knows no roles yet.
            if not through_outage:
                raise
            awaited = f"the API server: {error}"
        if awaited != announced:
            logger.warning("Waiting for %s", announced := awaited)
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), _RETRY_SECONDS)
    return not stop.is_set()


async def _crds_exist(kube: Kube) -> bool:
    try:
        for resource in (VLLM_DEPLOYMENTS, COMPATIBILITY_POLICIES):
            await kube.list(resource, fields="metadata.name=-")
    except NotFound:
        return False
    return True
