"""Who holds the cluster's GPUs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from vllm_fleet.api.base import Manifest
from vllm_fleet.cli import terminal
from vllm_fleet.clients.kube.errors import Forbidden
from vllm_fleet.clients.kube.resources import PODS
from vllm_fleet.cluster.devices import devices_held, is_gpu
from vllm_fleet.workloads.owners import Owner, owner_of_pod

if TYPE_CHECKING:
    from vllm_fleet.clients.kube.client import Kube

_ON_A_NODE = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"


@dataclass(frozen=True)
class GpuHolder:
    owner: Owner
    node: str
    gpus: Mapping[str, int]
    """By resource name."""


async def gpu_pods(kube: "Kube") -> list[GpuHolder] | None:
    """None without permission to see them."""
    try:
        pages = kube.pages(PODS, fields=_ON_A_NODE)
        return [pod async for page, _ in pages for pod in map(_gpu_pod, page) if pod]
    except Forbidden:
        terminal.note("you may not list pods in all namespaces, so free GPUs and workloads are unknown")
        return None


def _gpu_pod(pod: Manifest) -> GpuHolder | None:
    gpus = {resource: count for resource, count in devices_held(pod).items() if is_gpu(resource)}
    node = pod["spec"].get("nodeName")
    return GpuHolder(owner_of_pod(pod["metadata"]), node, gpus) if gpus and node else None
