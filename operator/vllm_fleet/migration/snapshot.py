"""Everything in the cluster that a plan may depend on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.pod import PodInputs
from vllm_fleet.api.policy import PolicySpec
from vllm_fleet.cluster.pods import Pod
from vllm_fleet.cluster.usage import GpuUsage
from vllm_fleet.compat.nodes.fleet import Fleet
from vllm_fleet.manifests.revision import Revision, canonical

# A VLLMDeployment's namespace and name.
Key = tuple[str, str]


@dataclass(frozen=True)
class DeploymentView:
    """One VLLMDeployment."""

    deployment: VLLMDeployment
    namespace_labels: Mapping[str, str] = field(default_factory=dict)
    records: Mapping[str, Revision] = field(default_factory=dict)
    """Its kept revisions, by hash."""
    pods: Sequence[Pod] = ()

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
    pods: Sequence[Pod]
    """Ours, and anyone's that hold a GPU."""
    usage: GpuUsage
    unreadable: Mapping[Key, str] = field(default_factory=dict)
    """The UIDs of the deployments that exist, and whose specs our models refuse."""


def named(key: Key) -> str:
    return "/".join(key)
