"""A replica: the pods that together serve one copy of a model. It is the unit of counting and of traffic."""

from dataclasses import dataclass

from vllm_fleet.cluster.pods import PodInfo
from vllm_fleet.manifests.metadata import TrafficState


@dataclass(frozen=True, eq=False, slots=True)
class Replica:
    pods: tuple[PodInfo, ...]

    @property
    def leader(self) -> PodInfo:
        """The pod that takes requests."""
        return self.pods[0]

    @property
    def name(self) -> str:
        return self.leader.name

    @property
    def traffic(self) -> TrafficState | None:
        return self.leader.traffic

    @property
    def nodes(self) -> set[str]:
        return {pod.node for pod in self.pods if pod.node}

    @property
    def is_scheduled(self) -> bool:
        return all(pod.node for pod in self.pods)

    @property
    def has_failure(self) -> bool:
        return any(pod.failure for pod in self.pods)

    @property
    def ready(self) -> bool:
        return all(pod.ready for pod in self.pods)

    @property
    def serves(self) -> bool:
        return self.ready and self.traffic is TrafficState.SERVING
