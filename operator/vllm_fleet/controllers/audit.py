"""Keeps the audit's counts current, from the operator's own caches. It writes nothing."""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from typing import TypeVar

from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.findings import Finding
from vllm_fleet.clients.registry.client import LOOKUP_SECONDS
from vllm_fleet.controllers.cluster_cache import ClusterCache
from vllm_fleet.controllers.metrics import Metrics
from vllm_fleet.webhook.images import Images
from vllm_fleet.workloads.audit.declared import Declaration
from vllm_fleet.workloads.audit.inventory import AuditedPod
from vllm_fleet.workloads.audit.risks import Auditor, Risk
from vllm_fleet.workloads.gpu_pod import GpuPod
from vllm_fleet.workloads.node_fit import Sightings
from vllm_fleet.workloads.owners import Owner

logger = logging.getLogger(__name__)

T = TypeVar("T")

SETTLING_SECONDS = 1.0
# After a count it rests this many times as long as the judging took, which bounds its share of the CPU.
REST_FACTOR = 20
UNREAD_RETRY_SECONDS = 300.0
LOOKUPS_AT_ONCE = 8


class AuditLoop:
    def __init__(self, cluster: ClusterCache, images: Images, metrics: Metrics) -> None:
        self._cluster = cluster
        self._images = images
        self._metrics = metrics

    async def run(self) -> None:
        await self._cluster.synced()
        outdated = self._cluster.audit_outdated
        try:
            while True:
                outdated.clear()
                is_complete = False
                try:
                    is_complete = await self._count()
                except Exception:
                    logger.exception("Cannot audit the GPU workloads")
                with suppress(TimeoutError):
                    async with asyncio.timeout(None if is_complete else UNREAD_RETRY_SECONDS):
                        await outdated.wait()
                await asyncio.sleep(SETTLING_SECONDS)
        finally:
            await self._images.close()

    async def _count(self) -> bool:
        """Whether every image was read."""
        workloads: dict[Owner, list[AuditedPod]] = defaultdict(list)
        for subject in self._cluster.pods.subjects():
            workloads[subject.owner].append(subject)
        seen = await self._sight(workloads)

        clock = asyncio.get_running_loop().time
        started = clock()
        auditor = Auditor.of(self._cluster.policy, self._cluster.fleet)
        counts: Counter[Risk] = Counter()
        async for owner, subjects in _taking_turns(workloads.items()):
            counts[
                auditor.assess(subjects, seen[owner.namespace].__getitem__, self._declared(owner)).risk
            ] += 1
        self._metrics.audited(counts)
        await asyncio.sleep(min((clock() - started) * REST_FACTOR, UNREAD_RETRY_SECONDS))
        sightings = (each for pods in seen.values() for images in pods.values() for each in images.values())
        return not any(isinstance(each, Finding) for each in sightings)

    async def _sight(self, workloads: dict[Owner, list[AuditedPod]]) -> dict[str, dict[GpuPod, Sightings]]:
        seen: dict[str, dict[GpuPod, Sightings]] = defaultdict(dict)
        waiting, registries = iter(workloads.items()), self._cluster.policy.registries

        async def work() -> None:
            async for owner, subjects in _taking_turns(waiting):
                for pod in {subject.pod for subject in subjects}:
                    found = await self._images.sightings(owner.namespace, pod, registries, LOOKUP_SECONDS)
                    seen[owner.namespace][pod] = found

        await asyncio.gather(*(work() for _ in range(LOOKUPS_AT_ONCE)))
        return seen

    def _declared(self, owner: Owner) -> Declaration | None:
        ours = self._cluster.deployments.get((owner.namespace, owner.name))
        if owner.kind != "VLLMDeployment" or not isinstance(ours, VLLMDeployment):
            return None
        facts = ours.spec.compatibility.image_facts
        return Declaration(ours.spec.image, facts) if facts else None


async def _taking_turns(items: Iterable[T]) -> AsyncIterator[T]:
    """Lets the reconciles run between one item and the next."""
    for item in items:
        yield item
        await asyncio.sleep(0)
