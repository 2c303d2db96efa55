"""Everything in the cluster that a plan may depend on."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self, TypeVar

from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.names import NAMESPACE_NAME
from vllm_fleet.api.pod import PodInputs
from vllm_fleet.api.policy import PolicySpec
from vllm_fleet.cluster.pods import PodInfo
from vllm_fleet.cluster.records import Child, Key, Unreadable, deployment_key, kept_revisions
from vllm_fleet.cluster.usage import GpuUsage
from vllm_fleet.compat.nodes.fleet import Fleet
from vllm_fleet.manifests.revision import Revision, canonical

R = TypeVar("R", PodInfo, Child)


# By name. None for a namespace that was not seen.
NamespaceLabels = Callable[[str], Mapping[str, str] | None]


@dataclass(frozen=True)
class DeploymentView:
    """One VLLMDeployment."""

    deployment: VLLMDeployment
    namespace_labels: Mapping[str, str] = field(default_factory=dict)
    records: Mapping[str, Revision] = field(default_factory=dict)
    """Its kept revisions, by hash."""
    pods: Sequence[PodInfo] = ()

    @classmethod
    def of(
        cls,
        deployment: VLLMDeployment,
        labels_of: NamespaceLabels,
        children: Iterable[Child],
        pods: Sequence[PodInfo],
    ) -> Self:
        """`children` and `pods` are those with its label."""
        owner = deployment.metadata
        own = (child for child in children if child.belongs_to(owner, deployment.service_name))
        labels = labels_of(owner.namespace) or {NAMESPACE_NAME: owner.namespace}
        return cls(deployment, labels, kept_revisions(own), pods)

    @property
    def key(self) -> Key:
        return self.deployment.metadata.namespace, self.deployment.metadata.name

    @property
    def stable(self) -> Revision | None:
        named = self.deployment.status.stable
        return self.records.get(named.revision) if named else None

    @property
    def serving(self) -> PodInputs:
        """The inputs of what serves, or of the spec if nothing ever has."""
        return self.stable.inputs if self.stable else self.deployment.spec

    @property
    def is_rolling(self) -> bool:
        rollout = self.deployment.status.rollout
        return rollout is not None and rollout.finished_at is None

    @property
    def lacks_pods(self) -> bool:
        stable = self.deployment.status.stable
        return stable is not None and stable.ready_replicas < self.deployment.spec.replicas

    @property
    def rolls_to_its_spec(self) -> bool:
        """False while an older rollout goes on because the spec's own cannot start."""
        rollout = self.deployment.status.rollout
        record = self.records.get(rollout.revision) if rollout else None
        return record is not None and canonical(record.inputs) == canonical(self.deployment.spec)

    @property
    def digest(self) -> str | None:
        return self.stable.digest if self.stable else None

    @property
    def pools(self) -> list[str]:
        """Where what serves has its pods."""
        stable = self.deployment.status.stable
        return stable.pools if stable else []


@dataclass(frozen=True)
class ClusterSnapshot:
    policy: PolicySpec
    fleet: Fleet
    deployments: Mapping[Key, DeploymentView]
    pods: Sequence[PodInfo]
    """Ours, and anyone's that hold a GPU."""
    usage: GpuUsage
    unreadable: Mapping[Key, str] = field(default_factory=dict)
    """The UIDs of the deployments that exist, and whose specs our models refuse."""

    @classmethod
    def of(
        cls,
        policy: PolicySpec,
        fleet: Fleet,
        deployments: Iterable[VLLMDeployment | Unreadable],
        labels_of: NamespaceLabels,
        children: Iterable[Child],
        pods: Sequence[PodInfo],
        usage: GpuUsage,
    ) -> Self:
        """From the operator's caches, or from the lists that `vllm-fleet plan` has read."""
        children_of, pods_of = _by_deployment(children), _by_deployment(pods)
        views, unreadable = {}, {}
        for each in deployments:
            key = (each.metadata.namespace, each.metadata.name)
            if isinstance(each, Unreadable):
                unreadable[key] = each.metadata.uid
            elif not each.metadata.deletion_timestamp:
                views[key] = DeploymentView.of(each, labels_of, children_of[key], pods_of[key])
        return cls(policy, fleet, views, pods, usage, unreadable)


def _by_deployment(records: Iterable[R]) -> dict[Key, list[R]]:
    found = defaultdict(list)
    for record in records:
        found[deployment_key(record)].append(record)
    return found


def named(key: Key) -> str:
    return "/".join(key)
