"""Wires the operator together and runs it until SIGTERM."""

import asyncio
import logging
import signal
from contextlib import suppress

import aiohttp
import kopf

from vllm_fleet.controller import handlers
from vllm_fleet.controller.auditing import Auditing
from vllm_fleet.controller.cluster import Cluster
from vllm_fleet.controller.jobs import Jobs
from vllm_fleet.controller.metrics import Metrics
from vllm_fleet.controller.migrations import Migrations
from vllm_fleet.controller.probes import Probes
from vllm_fleet.controller.reconciler import Reconciler
from vllm_fleet.controller.records import Key
from vllm_fleet.gate.images import Images
from vllm_fleet.hub.client import HubClient
from vllm_fleet.kube.client import Kube
from vllm_fleet.kube.errors import NotFound
from vllm_fleet.kube.health import health_endpoints
from vllm_fleet.kube.queue import WorkQueue
from vllm_fleet.kube.resources import COMPATIBILITY_POLICIES, VLLM_DEPLOYMENTS
from vllm_fleet.registry.client import RegistryClient

logger = logging.getLogger(__name__)

WORKERS = 16
_CRD_POLL_SECONDS = 1.0


async def run(
    *, kubeconfig: str | None = None, context: str | None = None, health_port: int | None = None
) -> None:
    ready, metrics = asyncio.Event(), Metrics()
    async with (
        Kube.connect(kubeconfig=kubeconfig, context=context) as kube,
        RegistryClient() as registry,
        HubClient() as hub,
        # For the pods, which no proxy should stand before.
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session,
        health_endpoints(health_port, ready.is_set, metrics.registry),
    ):
        if not await _wait_for_crds(kube):
            return
        queue: WorkQueue[Key] = WorkQueue()
        cluster = Cluster(kube, queue)
        jobs, images = Jobs(queue.add), Images(kube, registry)
        reconciler = Reconciler(kube, cluster, registry, hub, Probes(kube, session, jobs), jobs)

        async def work() -> None:
            await cluster.synced()
            ready.set()
            logger.info("Ready: watching VLLMDeployments in all namespaces")
            await asyncio.gather(
                queue.run(metrics.measured(reconciler.reconcile), workers=WORKERS),
                Migrations(kube, cluster, images).run(),
            )

        # kopf.operator() in two halves, so that we stop writing as soon as it begins to shut down.
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(job) for job in (*cluster.watches(), work())]
            if health_port is not None:  # Nobody could read the counts otherwise.
                tasks.append(group.create_task(Auditing(cluster, images, metrics).run()))
            tasks_of_kopf = await kopf.spawn_tasks(
                registry=handlers.handlers(kube, cluster),
                settings=handlers.settings(),
                clusterwide=True,
                standalone=True,
            )
            await asyncio.wait(tasks_of_kopf, return_when=asyncio.FIRST_COMPLETED)
            for task in tasks:
                task.cancel()
            jobs.cancel_all()
            try:
                await kopf.run_tasks(tasks_of_kopf, ignored=asyncio.all_tasks() - set(tasks_of_kopf))
            except Exception as error:
                if await _crds_exist(kube):
                    raise
                raise NotFound("the CRDs have been deleted") from error


async def _wait_for_crds(kube: Kube) -> bool:
    """kopf discovers resources once, so a later CRD would never be watched. False if we are told to stop."""
    stop = asyncio.Event()
    # A container's first process ignores a signal that it has no handler for. kopf replaces this one.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    if not await _crds_exist(kube):
        logger.warning("Waiting for the CRDs: vllm-fleet crds | kubectl apply --server-side -f -")
        while not stop.is_set() and not await _crds_exist(kube):
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), _CRD_POLL_SECONDS)
    return not stop.is_set()


async def _crds_exist(kube: Kube) -> bool:
    try:
        for resource in (VLLM_DEPLOYMENTS, COMPATIBILITY_POLICIES):
            await kube.list(resource, fields="metadata.name=-")
    except NotFound:
        return False
    return True
