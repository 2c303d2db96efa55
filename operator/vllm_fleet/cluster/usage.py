"""The GPUs that pods hold on each node, kept current pod by pod."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from vllm_fleet.cluster.pods import PodInfo
from vllm_fleet.cluster.quota_usage import QuotaUsage
from vllm_fleet.manifests.metadata import TrafficState

# A node's name and an extended resource.
Place = tuple[str, str]


class GpuUsage:
    def __init__(self, pods: Iterable[PodInfo] = ()) -> None:
        self.held: Counter[Place] = Counter()
        self.releasing: Counter[Place] = Counter()
        """Of those held, by terminating pods."""
        self.warm: Counter[Place] = Counter()
        """Of those held, by pods that are kept only for a quick rollback."""
        self.unschedulable: dict[tuple[str, str], PodInfo] = {}
        """The pods of VLLMDeployments that the scheduler finds no room for."""
        self.quotas: dict[str, QuotaUsage] = defaultdict(QuotaUsage)
        """By namespace."""
        for pod in pods:
            self.replace(None, pod)

    def replace(self, old: PodInfo | None, new: PodInfo | None) -> bool:
        """Returns whether the change matters to anyone who counts GPUs."""
        if old:
            self._count(old, -1)
            self.unschedulable.pop((old.namespace, old.name), None)
        if new:
            self._count(new, +1)
            if new.unschedulable_on:
                self.unschedulable[new.namespace, new.name] = new
        if (pod := new or old) and pod.deployment:
            self.quotas[pod.namespace].replace_pod(old, new)
        return _footprint(old) != _footprint(new)

    def _count(self, pod: PodInfo, sign: int) -> None:
        counters = [self.held]
        if pod.terminating or pod.traffic is TrafficState.WARM:
            counters.append(self.releasing if pod.terminating else self.warm)
        for place, amount in held_by([pod]).items():
            for counter in counters:
                counter[place] += sign * amount
                if not counter[place]:
                    del counter[place]


def held_by(pods: Iterable[PodInfo]) -> Counter[Place]:
    held: Counter[Place] = Counter()
    for pod in pods:
        held.update({(pod.node, resource): amount for resource, amount in pod.devices if pod.node})
    return held


def _footprint(pod: PodInfo | None) -> object:
    return pod and (
        pod.node,
        pod.devices,
        pod.terminating,
        pod.traffic is TrafficState.WARM,
        pod.unschedulable_on,
    )
