"""Who uses how much of each ResourceQuota."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime

from vllm_fleet.cluster.pods import PodInfo
from vllm_fleet.cluster.quotas import DEFAULTED, Quota, QuotaUse, RefusedPods
from vllm_fleet.cluster.records import Child
from vllm_fleet.manifests.metadata import TrafficState, fingerprint

# A quota as namespace/name, which is no node's name, and a resource. So one Counter can also hold GPUs.
Charge = Counter[tuple[str, str]]


class QuotaUsage:
    """Of one namespace. Our pods count as the cache has them. The rest of a quota's `used` is others'."""

    def __init__(self) -> None:
        self.quotas: dict[str, Quota] = {}
        self._pods: dict[str | None, dict[str, PodInfo]] = defaultdict(dict)  # By deployment and name.
        self._refused: dict[tuple[str | None, str | None], RefusedPods] = {}  # By deployment and revision.
        self._others = Charge()

    def replace_pod(self, old: PodInfo | None, new: PodInfo | None) -> None:
        if old and old.quota_use:
            self._pods[old.deployment].pop(old.name, None)
            if not self._pods[old.deployment]:
                del self._pods[old.deployment]
        if new and new.quota_use:
            self._pods[new.deployment][new.name] = new

    def replace_workload(self, old: Child | None, new: Child | None) -> None:
        if old and old.refused:
            self._refused.pop((old.deployment, old.revision), None)
        if new and new.refused:
            self._refused[new.deployment, new.revision] = new.refused

    def count_others(self, now: datetime) -> None:
        """Right only while the quotas and our pods are in step. A pod past its grace period costs nothing."""
        ours = self.held_by(pod for pod in self._every_pod() if not pod.gone_by or now < pod.gone_by)
        self._others = self._figures("used") - ours

    def charge(self, use: QuotaUse) -> Charge:
        return Charge({(_place(q), k): v for q in self.quotas.values() for k, v in q.charge(use).items()})

    def held_by(self, pods: Iterable[PodInfo]) -> Charge:
        uses, held = Counter(pod.quota_use for pod in pods if self.quotas and pod.quota_use), Charge()
        for use, count in uses.items():
            held.update({place: count * amount for place, amount in self.charge(use).items()})
        return held

    def room(self, own: Collection[PodInfo]) -> tuple[Charge, Charge, Charge]:
        """What is free, what is once pods have drained, and what other deployments' warm pods would add."""
        names = {pod.name for pod in own}
        theirs = [pod for pod in self._every_pod() if not (pod.terminating or pod.name in names)]
        staying = self.held_by([*own, *(pod for pod in theirs if pod.traffic is not TrafficState.LEAVING)])
        free, soon = self.hard, self.hard
        soon.subtract(staying + self._others)
        free.subtract(self._figures("used") | (staying + self._others))
        return free, soon, self.held_by(pod for pod in theirs if pod.traffic is TrafficState.WARM)

    @property
    def hard(self) -> Charge:
        return self._figures("hard")

    def next_pod(self, deployment: str | None, revision: str | None, template: QuotaUse) -> QuotaUse:
        """Admission adds defaults and sidecars, so real pods and refusals tell more than the template."""
        pods = sorted(
            self._pods.get(deployment, {}).values(), key=lambda p: (p.revision == revision, p.created)
        )
        use = template
        if pods and (seen := pods[-1].quota_use):
            unset = set(DEFAULTED) - dict(template.amounts).keys()
            defaults = {name: amount for name, amount in seen.amounts if name in unset}
            use = seen if pods[-1].revision == revision else template.at_least(defaults)
        refused = self._refused.get((deployment, revision))
        return use.at_least(refused.requested) if refused else use

    def refused_to_others(self, deployment: str) -> Iterator[tuple[Charge, int]]:
        """What each pod of another deployment's ReplicaSet would cost, and how many it lacks."""
        for (name, revision), refused in self._refused.items():
            if name != deployment:
                pods = self._pods.get(name, {}).values()
                missing = refused.replicas - sum(p.revision == revision and not p.terminating for p in pods)
                yield self.charge(self.next_pod(name, revision, refused.template)), missing

    def holds_up(self, deployment: str, revision: str) -> bool:
        refused = self._refused.get((deployment, revision))
        return refused is not None and refused.quota in self.quotas

    def new_room(self, deployment: str, revision: str) -> str | None:
        """A stamp of the quotas, while they would admit a pod that they have refused."""
        if not self.holds_up(deployment, revision):
            return None
        use = self.next_pod(deployment, revision, self._refused[deployment, revision].template)
        figures = {name: [quota.hard, quota.used] for name, quota in self.quotas.items()}
        return fingerprint(figures) if self.admits(use) else None

    def admits(self, use: QuotaUse) -> bool:
        return all(quota.admits(use) for quota in self.quotas.values())

    def _every_pod(self) -> Iterator[PodInfo]:
        return (pod for pods in self._pods.values() if self.quotas for pod in pods.values())

    def _figures(self, side: str) -> Charge:
        return Charge({(_place(q), k): v for q in self.quotas.values() for k, v in getattr(q, side).items()})


def _place(quota: Quota) -> str:
    return f"{quota.namespace}/{quota.name}"
