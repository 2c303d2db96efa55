"""Free GPUs, node by node: a 4-GPU pod does not fit on two half-free nodes."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from vllm_fleet.cluster.pods import Pod
from vllm_fleet.cluster.usage import Place
from vllm_fleet.compat.affinity.selectors import selects
from vllm_fleet.manifests.traffic_state import TrafficState
from vllm_fleet.rollout.input import RevisionState, RolloutInput


@dataclass(frozen=True)
class Need:
    """What one pod takes, and where it may take it."""

    resource: str
    count: int
    nodes: dict[str, int]
    """Each eligible node's allocatable amount."""
    elastic: bool = False
    """Whether an autoscaler adds a node for a pending pod."""
    displaces_warm_pods: bool = True
    """Whether other deployments' warm pods count as free, since they give way to a pending pod."""

    @classmethod
    def of(cls, revision: RevisionState, world: RolloutInput) -> "Need":
        gpus = revision.resolved.revision.inputs.gpus
        groups = [group for group in revision.resolved.groups if group.eligible]
        elastic = any(group.node_class.pool.name in world.autoscaled_pools for group in groups)
        return cls(gpus.resource_name, gpus.count, revision.resolved.allocatable, elastic)

    @classmethod
    def of_stranger(cls, pod: Pod, world: RolloutInput) -> "Need":
        """For another deployment's pending pod. If we counted on others to yield, they might count on us."""
        resource, count = next(iter(pod.devices), ("", 1))
        nodes = {
            name: node_class.allocatable(resource)
            for node_class, members in world.fleet.classes.items()
            for name, node in members.items()
            if not node_class.unavailable and selects(pod.starves_for, name, node.labels)
        }
        return cls(resource, count, dict(sorted(nodes.items())), displaces_warm_pods=False)


@dataclass(frozen=True)
class Opening:
    node: str | None
    """None for a node that an autoscaler will add."""
    is_free: bool
    """False while a pod that is on its way out still holds it."""


class Room:
    """The cluster's usage, with one decision's own claims and releases on top."""

    def __init__(self, world: RolloutInput) -> None:
        self._usage = world.usage
        self._claimed: Counter[Place] = Counter()
        self._released: Counter[Place] = Counter()
        own = (pod for revision in world.revisions.values() for pod in revision.pods)
        self._own_warm = held_by(pod for pod in own if pod.role is TrafficState.WARM)

    def free(self, need: Need, node: str) -> int:
        place = (node, need.resource)
        others_warm = self._usage.warm[place] - self._own_warm[place] if need.displaces_warm_pods else 0
        return need.nodes[node] - self._usage.held[place] + others_warm - self._claimed[place]

    def free_soon(self, need: Need, node: str) -> int:
        place = (node, need.resource)
        return self.free(need, node) + self._usage.releasing[place] + self._released[place]

    def openings(self, need: Need) -> Iterator[Opening]:
        """Room that takes nobody's GPUs, best first. Claim each before asking for the next."""
        for amount in (self.free, self.free_soon):
            for node in need.nodes:
                while amount(need, node) >= need.count:
                    yield self.opening(need, node)
        while need.elastic:
            yield Opening(None, is_free=True)

    def opening(self, need: Need, node: str) -> Opening:
        return Opening(node, is_free=self.free(need, node) >= need.count)

    def claim(self, need: Need, opening: Opening) -> None:
        if opening.node:
            self._claimed[opening.node, need.resource] += need.count

    def release(self, pod: Pod) -> None:
        self._released.update(held_by([pod]))


def held_by(pods: Iterable[Pod]) -> Counter[Place]:
    held: Counter[Place] = Counter()
    for pod in pods:
        held.update({(pod.node, resource): amount for resource, amount in pod.devices if pod.node})
    return held
