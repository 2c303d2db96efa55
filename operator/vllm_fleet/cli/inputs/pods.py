"""Who holds the cluster's GPUs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from vllm_fleet.api.base import Manifest
from vllm_fleet.cli import terminal
from vllm_fleet.compat.usage import devices_held, is_gpu
from vllm_fleet.gating.owners import Owner, owner_of_pod
from vllm_fleet.kube.errors import Forbidden
from vllm_fleet.kube.resources import PODS

if TYPE_CHECKING:
    from vllm_fleet.kube.client import Kube

_ON_A_NODE = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"


@dataclass(frozen=True)
class GpuPod:
    owner: Owner
    node: str
    gpus: Mapping[str, int]
    """By resource name."""


async def gpu_pods(kube: "Kube") -> list[GpuPod] | None:
    """None without permission to see them."""
    try:
        pages = kube.pages(PODS, fields=_ON_A_NODE)
        return [pod async for page, _ in pages for pod in map(_gpu_pod, page) if pod]
    except Forbidden:
        terminal.note("you may not list pods in all namespaces, so free GPUs and workloads are unknown")
        return None


def _gpu_pod(pod: Manifest) -> GpuPod | None:
    gpus = {resource: count for resource, count in devices_held(pod).items() if is_gpu(resource)}
    node = pod["spec"].get("nodeName")
    return GpuPod(owner_of_pod(pod["metadata"]), node, gpus) if gpus and node else None
