"""Keeps the audit's counts current, from the operator's own caches. It writes nothing."""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.findings import Finding
from vllm_fleet.clients.kube.tasks import wait_for_event
from vllm_fleet.clients.registry.client import LOOKUP_SECONDS, RegistrySettings
from vllm_fleet.clients.registry.resolver import ImageResolver
from vllm_fleet.controllers.cluster_cache import ClusterCache
from vllm_fleet.controllers.metrics import Metrics
from vllm_fleet.workloads.audit.inventory import AuditedPod, Declaration
from vllm_fleet.workloads.audit.risks import Auditor, Risk
from vllm_fleet.workloads.gpu_pod import GpuPod, ImageRequest
from vllm_fleet.workloads.node_fit import ImageLookups
from vllm_fleet.workloads.owners import Owner

logger = logging.getLogger(__name__)

T = TypeVar("T")

SETTLING_SECONDS = 1.0
# After a count it rests this many times as long as the judging took, which bounds its share of the CPU.
REST_FACTOR = 20
LOOKUP_RETRY_SECONDS = 300.0
LOOKUPS_AT_ONCE = 8


class AuditLoop:
    def __init__(self, cluster: ClusterCache, images: ImageResolver, metrics: Metrics) -> None:
        self._cluster = cluster
        self._images = images
        self._metrics = metrics

    async def run(self) -> None:
        await self._cluster.synced()
        outdated = self._cluster.audit_outdated
        while True:
            outdated.clear()
            is_complete = False
            try:
                is_complete = await self._count()
            except Exception:
                logger.exception("Cannot audit the GPU workloads")
            await wait_for_event(outdated, None if is_complete else LOOKUP_RETRY_SECONDS)
            await asyncio.sleep(SETTLING_SECONDS)

    async def _count(self) -> bool:
        """Whether every image was read."""
        workloads: dict[Owner, list[AuditedPod]] = defaultdict(list)
        for pod in self._cluster.pods.audited():
            workloads[pod.owner].append(pod)
        resolved = await self._resolve_images(workloads)

        clock = asyncio.get_running_loop().time
        started = clock()
        auditor = Auditor.of(self._cluster.policy, self._cluster.fleet)
        counts: Counter[Risk] = Counter()
        async for owner, pods in _yielding(workloads.items()):
            assessment = auditor.assess(pods, resolved[owner.namespace].__getitem__, self._declared(owner))
            counts[assessment.risk] += 1
        self._metrics.audited(counts)
        await asyncio.sleep(min((clock() - started) * REST_FACTOR, LOOKUP_RETRY_SECONDS))
        results = (each for pods in resolved.values() for images in pods.values() for each in images.values())
        return not any(isinstance(each, Finding) for each in results)

    async def _resolve_images(
        self, workloads: dict[Owner, list[AuditedPod]]
    ) -> dict[str, dict[GpuPod, ImageLookups]]:
        resolved: dict[str, dict[GpuPod, ImageLookups]] = defaultdict(dict)
        waiting, settings = iter(workloads.items()), RegistrySettings.of(self._cluster.policy.registries)

        async def work() -> None:
            async for owner, pods in _yielding(waiting):
                for pod in {each.pod for each in pods}:
                    request = ImageRequest.for_pod(owner.namespace, pod)
                    found = await self._images.resolve(request, settings, wait=LOOKUP_SECONDS)
                    resolved[owner.namespace][pod] = found

        await asyncio.gather(*(work() for _ in range(LOOKUPS_AT_ONCE)))
        return resolved

    def _declared(self, owner: Owner) -> Declaration | None:
        ours = self._cluster.deployments.get((owner.namespace, owner.name))
        if owner.kind != "VLLMDeployment" or not isinstance(ours, VLLMDeployment):
            return None
        facts = ours.spec.compatibility.image_facts
        return Declaration(ours.spec.image, facts) if facts else None


async def _yielding(items: Iterable[T]) -> AsyncIterator[T]:
    """Lets the reconciles run between one item and the next."""
    for item in items:
        yield item
        await asyncio.sleep(0)
