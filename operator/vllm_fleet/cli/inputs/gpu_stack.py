"""NVIDIA's software in a live cluster."""

import asyncio
from dataclasses import replace
from typing import TYPE_CHECKING

from vllm_fleet.api.base import Manifest
from vllm_fleet.clients.kube.errors import Forbidden, NotFound
from vllm_fleet.clients.kube.resources import DAEMON_SETS, DEPLOYMENTS, Resource
from vllm_fleet.migration.runbook.gpu_stack import GpuStack, read_stack

if TYPE_CHECKING:
    from vllm_fleet.clients.kube.client import Kube

_CLUSTER_POLICIES = Resource("nvidia.com/v1", "ClusterPolicy", "clusterpolicies", namespaced=False)
_NVIDIA_DRIVERS = Resource("nvidia.com/v1alpha1", "NVIDIADriver", "nvidiadrivers", namespaced=False)


async def read_gpu_stack(kube: "Kube") -> GpuStack:
    """A missing CRD or permission is no error."""
    unread: list[str] = []

    async def listing(resource: Resource) -> list[Manifest]:
        try:
            return [manifest async for page, _ in kube.pages(resource) for manifest in page]
        except Forbidden:
            unread.append(resource.plural)
        except NotFound:
            pass
        return []

    daemon_sets, deployments, policies, drivers = await asyncio.gather(
        *map(listing, (DAEMON_SETS, DEPLOYMENTS, _CLUSTER_POLICIES, _NVIDIA_DRIVERS))
    )
    return replace(read_stack(daemon_sets + deployments, policies + drivers), unread=tuple(sorted(unread)))
