"""What the leader does, and what a standby does instead."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import aiohttp

from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.controller.cluster import Cluster
from vllm_fleet.controller.jobs import Jobs
from vllm_fleet.controller.migrations import Migrations
from vllm_fleet.controller.probes import Probes
from vllm_fleet.controller.reconciler import Reconciler
from vllm_fleet.controller.records import Key, Unreadable
from vllm_fleet.gate.images import Images
from vllm_fleet.hub.client import HubClient
from vllm_fleet.kube.cache import Cache
from vllm_fleet.kube.client import Kube
from vllm_fleet.kube.queue import WorkQueue
from vllm_fleet.kube.tasks import together
from vllm_fleet.kube.watchdog import Watchdog
from vllm_fleet.registry.client import RegistryClient
from vllm_fleet.rollout.commands import pending_command

WORKERS = 16

Reconcile = Callable[[Key], Awaitable[float | None]]


@dataclass(frozen=True, kw_only=True)
class Duties:
    """Holds what outlives a term as the leader. All that remembers a decision is made anew for each."""

    kube: Kube
    cluster: Cluster
    queue: WorkQueue[Key]
    registry: RegistryClient
    hub: HubClient
    images: Images
    session: aiohttp.ClientSession
    instrument: Callable[[Reconcile], Reconcile]
    shared_caches: Sequence[Cache[Any]]
    """Those that may lag behind what another replica wrote."""
    watchdog: Watchdog = field(default_factory=Watchdog)
    clock: Callable[[], float] = time.time

    async def lead(self) -> None:
        with self.watchdog.watching("catching up with the last leader"):
            await asyncio.gather(*(cache.catch_up() for cache in self.shared_caches))
        kube, cluster, jobs = self.kube, self.cluster, Jobs(self.queue.add)
        reconciler = Reconciler(
            kube, cluster, self.registry, self.hub, Probes(kube, self.session, jobs), jobs, self.clock
        )
        for key, each in cluster.deployments.items():
            # Rollouts and edits should not queue behind a thousand deployments that have nothing to do.
            self.queue.add(key, can_wait=_is_at_rest(each))
        cluster.policy_status.wake()
        try:
            await together(
                self.queue.run(self.instrument(reconciler.reconcile), workers=WORKERS),
                Migrations(kube, cluster, self.images, self.clock).run(self.watchdog),
                cluster.policy_status.run(),
            )
        finally:
            jobs.cancel_all()
            cluster.counting_gpus.clear()

    async def stand_by(self) -> None:
        async def discard(_: Key) -> None:
            """The leader sees to it. Here the queue would only grow."""

        await self.queue.run(discard, workers=1)


def _is_at_rest(each: VLLMDeployment | Unreadable) -> bool:
    is_current = each.status.observed_generation == each.metadata.generation
    return (
        isinstance(each, VLLMDeployment)
        and is_current
        and each.status.is_healthy
        and not pending_command(each)
    )
