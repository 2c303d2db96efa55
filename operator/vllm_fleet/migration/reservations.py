"""Reserves GPUs for rollouts, so that no two count on the same free ones."""

from collections import Counter
from dataclasses import dataclass, replace

from vllm_fleet.api.codes import Code
from vllm_fleet.api.deployment import Spec
from vllm_fleet.api.findings import Finding
from vllm_fleet.cluster.capacity import Capacity
from vllm_fleet.cluster.quota_usage import Charge
from vllm_fleet.cluster.records import Key
from vllm_fleet.cluster.usage import Place, held_by
from vllm_fleet.manifests.metadata import TrafficState
from vllm_fleet.manifests.resolved_revision import ResolvedRevision, resolved
from vllm_fleet.manifests.revision import Revision
from vllm_fleet.migration.snapshot import ClusterSnapshot, DeploymentView
from vllm_fleet.rollout.allocation.gpus import ActiveRevisions, obstacle_to_return, shortfall
from vllm_fleet.rollout.input import RevisionState


@dataclass(frozen=True)
class _Claim:
    """Where a rollout has yet to put pods."""

    nodes: frozenset[str]
    gpus: Counter[Place]
    """The free ones that its missing replicas can get."""
    is_in_place: bool
    """Whether it counts on GPUs that its own old pods will free. Any neighbour might take those first."""
    charge: Charge
    """What its missing replicas take from the quotas."""
    scarce: frozenset[Place]
    """The quotas in which it counts on its own old pods in the same way."""

    def clashes_with(self, other: "_Claim") -> bool:
        if self.scarce & other.charge.keys() or other.scarce & self.charge.keys():
            return True
        return (self.is_in_place or other.is_in_place) and not self.nodes.isdisjoint(other.nodes)


class Reservations:
    def __init__(self, snapshot: ClusterSnapshot) -> None:
        self._snapshot = snapshot
        autoscaled = {pool.name for pool in snapshot.policy.pools if pool.autoscaled}
        self._capacity = Capacity(snapshot.fleet, snapshot.usage, autoscaled)
        self._claims: dict[Key, _Claim] = {}
        self._recorded: dict[tuple[Key, str], ResolvedRevision] = {}

    def resolved(self, view: DeploymentView, revision: Revision) -> ResolvedRevision:
        deployment, snapshot = view.deployment, self._snapshot
        exclusions = deployment.status.learned or ()
        return resolved(
            deployment.metadata.name, revision, snapshot.policy, snapshot.fleet, exclusions=exclusions
        )

    def recorded(self, view: DeploymentView, revision: str) -> ResolvedRevision | None:
        key, record = (view.key, revision), view.records.get(revision)
        if record and key not in self._recorded:
            self._recorded[key] = self.resolved(view, record)
        return self._recorded.get(key)

    def shortfall(self, view: DeploymentView, spec: Spec, target: ResolvedRevision) -> Finding | None:
        """As the deployment itself would find it, on the GPUs that nobody has reserved."""
        revisions, stable, new = self._revisions(view, target)
        if stable is None:
            return None
        return shortfall(spec, ActiveRevisions(revisions, stable, new), self._capacity_for(view, revisions))

    def quota_shortfall(self, view: DeploymentView, spec: Spec, target: ResolvedRevision) -> Finding | None:
        """What it would still lack if it had all the nodes that it needs."""
        revisions, stable, new = self._revisions(view, target)
        capacity = self._capacity_for(view, revisions)
        if stable is None or not capacity.quotas.quotas:
            return None
        capacity.is_elastic = True
        lack = shortfall(spec, ActiveRevisions(revisions, stable, new), capacity)
        return lack if lack and lack.code == Code.NOT_ENOUGH_QUOTA else None

    def obstacle_to_return(self, view: DeploymentView, earlier: ResolvedRevision) -> Finding | None:
        revisions, stable, old = self._revisions(view, earlier)
        if stable is None or stable is old:
            return None
        active = ActiveRevisions(revisions, stable, old)
        return obstacle_to_return(view.deployment.spec, active, self._capacity_for(view, revisions))

    def is_contested(self, view: DeploymentView, spec: Spec, target: ResolvedRevision) -> bool:
        """Whether it and another rollout might each take GPUs that the other has freed for itself."""
        revisions, _, new = self._revisions(view, target)
        claim = self._claim(view, spec, revisions, new)
        return any(claim.clashes_with(other) for key, other in self._claims.items() if key != view.key)

    def reserve(
        self, view: DeploymentView, spec: Spec, target: ResolvedRevision, *, as_if_done: bool = False
    ) -> None:
        """Takes what its missing replicas can get. `as_if_done` first frees what its old pods hold."""
        if view.key in self._claims:
            return
        revisions, stable, new = self._revisions(view, target)
        quotas = self._capacity_for(view, revisions).quotas
        if as_if_done and stable and stable is not new:
            self._capacity.give_back(held_by(stable.pods) + quotas.held_by(stable.pods))
        claim = self._claims[view.key] = self._claim(view, spec, revisions, new)
        # The warm pods that it goes back to, or whose place it takes, no longer give way to others.
        own = (pod for each in revisions if claim.is_in_place or each is new for pod in each.pods)
        warm = [pod for pod in own if pod.traffic is TrafficState.WARM]
        self._capacity.take(claim.gpus + held_by(warm) + claim.charge + quotas.held_by(warm))

    def reserve_rollouts(self, *, as_if_done: bool = False) -> None:
        """For all that are under way, whoever started them, and for the old pods of those rolled back."""
        for view in self._snapshot.deployments.values():
            rollout = view.deployment.status.rollout
            if rollout is None or not (view.is_rolling or (rollout.failure and view.lacks_pods)):
                continue
            awaited = view.stable.hash if rollout.failure and view.stable else rollout.revision
            if target := self.recorded(view, awaited):
                self.reserve(view, view.deployment.spec, target, as_if_done=as_if_done)

    def _revisions(
        self, view: DeploymentView, target: ResolvedRevision
    ) -> tuple[list[RevisionState], RevisionState | None, RevisionState]:
        """All that have a part in its rollout, then the stable one and the target."""
        new = _state(view, target)
        revisions = {new.hash: new}
        # Its own warm pods give way to it too.
        names = {pod.revision for pod in view.pods} | {view.stable.hash if view.stable else None}
        for name in filter(None, names):
            if name not in revisions and (kept := self.recorded(view, name)):
                revisions[name] = _state(view, kept)
        return list(revisions.values()), revisions[view.stable.hash] if view.stable else None, new

    def _capacity_for(self, view: DeploymentView, revisions: list[RevisionState]) -> Capacity:
        pods = (pod for each in revisions for pod in each.pods)
        return self._capacity.copy_for(pods, view.deployment.metadata.namespace)

    def _claim(
        self, view: DeploymentView, spec: Spec, revisions: list[RevisionState], new: RevisionState
    ) -> _Claim:
        capacity, gpus = self._capacity_for(view, revisions), Counter[Place]()
        request = capacity.request_for(new.resolved)
        missing = max(spec.replicas - sum(replica.is_scheduled for replica in new.replicas), 0)
        nodes = frozenset(request.nodes if missing else ())
        while missing and (placement := capacity.reserve(request, capacity.emptiest_first(request))):
            gpus.update(placement.gpus)
            missing -= 1
        has_old_pods_there = any(pod.node in nodes for r in revisions if r is not new for pod in r.pods)
        is_in_place = missing > 0 and not request.elastic and has_old_pods_there
        uncreated, (_, room, others_warm) = spec.replicas - len(new.replicas), capacity.quota_room()
        charge = +Charge({at: uncreated * amount for at, amount in capacity.charge_for(new.resolved).items()})
        scarce = frozenset(at for at in charge if charge[at] > room[at] + others_warm[at])
        return _Claim(nodes, gpus, is_in_place, charge, scarce)


def _state(view: DeploymentView, revision: ResolvedRevision) -> RevisionState:
    found = RevisionState.of(revision, (pod for pod in view.pods if pod.revision == revision.revision.hash))
    return replace(found, scale=len(found.replicas))
