"""The objects that run a revision's replicas."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.manifests.metadata import TrafficState
from vllm_fleet.manifests.resolved_revision import ResolvedRevision
from vllm_fleet.manifests.workloads.single import SinglePod

P = TypeVar("P")


class Workload(Protocol):
    pods_per_replica: int

    def group(self, pods: Sequence[P]) -> list[tuple[P, ...]]:
        """The pods of each replica, leader first."""

    def controller(
        self,
        deployment: VLLMDeployment,
        replicas: int,
        traffic: TrafficState,
        warm_nodes: Sequence[str] = (),
        *,
        is_closed: bool = False,
    ) -> Manifest:
        """What creates the pods. They start in `traffic`, and prefer `warm_nodes`, which hold the weights."""

    def disruption_budget(self, deployment: VLLMDeployment, max_unavailable: int | str) -> Manifest:
        """One for each revision: in a shared one, standby or loading pods would count for serving ones."""


def workload_of(resolved: ResolvedRevision) -> Workload:
    return SinglePod(resolved)
