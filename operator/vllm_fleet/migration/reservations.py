"""Books GPUs for rollouts, so that no two count on the same free ones."""

from collections import Counter
from copy import copy
from dataclasses import dataclass
from datetime import UTC, datetime

from vllm_fleet.api.deployment import Spec
from vllm_fleet.api.findings import Finding
from vllm_fleet.cluster.usage import Place
from vllm_fleet.manifests.resolved_revision import ResolvedRevision, resolved
from vllm_fleet.manifests.revision import Revision
from vllm_fleet.manifests.traffic_state import TrafficState
from vllm_fleet.migration.snapshot import ClusterSnapshot, DeploymentView, Key
from vllm_fleet.rollout.allocation.gpus import ActiveRevisions, shortfall
from vllm_fleet.rollout.allocation.room import Need, Room, held_by
from vllm_fleet.rollout.input import RevisionState, RolloutInput
from vllm_fleet.rollout.migration_hold import obstacle_to_return

# A rehearsal takes no step in time, and so waits for no terminating pod to be overdue.
_TIMELESS = datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True)
class _Claim:
    """Where a rollout has yet to put pods."""

    nodes: frozenset[str]
    is_in_place: bool
    """Whether it counts on GPUs that its own old pods will free. Any neighbour might take those first."""

    def clashes_with(self, other: "_Claim") -> bool:
        return (self.is_in_place or other.is_in_place) and not self.nodes.isdisjoint(other.nodes)


class Reservations:
    def __init__(self, snapshot: ClusterSnapshot) -> None:
        self._snapshot = snapshot
        self._usage = copy(snapshot.usage)
        self._usage.held, self._usage.warm = Counter(snapshot.usage.held), Counter(snapshot.usage.warm)
        self._claims: dict[Key, _Claim] = {}
        self._recorded: dict[tuple[Key, str], ResolvedRevision] = {}

    def resolved(self, subject: DeploymentView, revision: Revision) -> ResolvedRevision:
        deployment, snapshot = subject.deployment, self._snapshot
        lessons = deployment.status.learned or ()
        return resolved(deployment.metadata.name, revision, snapshot.policy, snapshot.fleet, lessons=lessons)

    def recorded(self, subject: DeploymentView, revision: str) -> ResolvedRevision | None:
        """The blueprint of one of its kept revisions."""
        key, record = (subject.key, revision), subject.records.get(revision)
        if record and key not in self._recorded:
            self._recorded[key] = self.resolved(subject, record)
        return self._recorded.get(key)

    def shortfall(self, subject: DeploymentView, spec: Spec, target: ResolvedRevision) -> Finding | None:
        """The deployment's own rehearsal, on the GPUs that nobody has booked."""
        world, stable, new = self._world(subject, spec, target)
        return shortfall(world, ActiveRevisions(stable, new)) if stable else None

    def obstacle_to_return(self, subject: DeploymentView, earlier: ResolvedRevision) -> Finding | None:
        world, stable, old = self._world(subject, subject.deployment.spec, earlier)
        return obstacle_to_return(world, stable, old) if stable and stable is not old else None

    def is_contested(self, subject: DeploymentView, spec: Spec, target: ResolvedRevision) -> bool:
        """Whether it and a booked rollout might each take GPUs that the other has freed for itself."""
        world, _, new = self._world(subject, spec, target)
        claim = _claim(world, new, _seats(world, new))
        return any(claim.clashes_with(other) for key, other in self._claims.items() if key != subject.key)

    def book(
        self, subject: DeploymentView, spec: Spec, target: ResolvedRevision, *, as_if_done: bool = False
    ) -> None:
        """Takes what its missing pods can get. `as_if_done` first frees what its old pods hold."""
        if subject.key in self._claims:
            return
        world, stable, new = self._world(subject, spec, target)
        if as_if_done and stable and stable is not new:
            self._usage.held.subtract(held_by(stable.pods))
        seats = _seats(world, new)
        self._usage.held.update(seats)
        claim = self._claims[subject.key] = _claim(world, new, seats)
        # The warm pods that it goes back to, or whose place it takes, no longer give way to others.
        own = (pod for r in world.revisions.values() if claim.is_in_place or r is new for pod in r.pods)
        self._usage.warm.subtract(held_by(pod for pod in own if pod.role is TrafficState.WARM))

    def book_rollouts(self, *, as_if_done: bool = False) -> None:
        """For all that are under way, whoever started them, and for the old pods of those rolled back."""
        for subject in self._snapshot.subjects.values():
            rollout = subject.deployment.status.rollout
            if rollout is None or not (subject.is_rolling or (rollout.failure and subject.lacks_pods)):
                continue
            awaited = subject.stable.hash if rollout.failure and subject.stable else rollout.revision
            if target := self.recorded(subject, awaited):
                self.book(subject, subject.deployment.spec, target, as_if_done=as_if_done)

    def _world(
        self, subject: DeploymentView, spec: Spec, target: ResolvedRevision
    ) -> tuple[RolloutInput, RevisionState | None, RevisionState]:
        new = _state(subject, target)
        revisions = {new.hash: new}
        # Its own warm pods give way to it too.
        names = {pod.revision for pod in subject.pods} | {subject.stable.hash if subject.stable else None}
        for name in filter(None, names):
            if name not in revisions and (kept := self.recorded(subject, name)):
                revisions[name] = _state(subject, kept)
        world = RolloutInput(
            now=_TIMELESS,
            deployment=subject.deployment.model_copy(update={"spec": spec}),
            fleet=self._snapshot.fleet,
            revisions=revisions,
            wanted=new,
            usage=self._usage,
            autoscaled_pools=frozenset(pool.name for pool in self._snapshot.policy.pools if pool.autoscaled),
        )
        return world, revisions[subject.stable.hash] if subject.stable else None, new


def _missing(world: RolloutInput, new: RevisionState) -> int:
    return max(world.spec.replicas - sum(pod.node is not None for pod in new.pods), 0)


def _seats(world: RolloutInput, new: RevisionState) -> Counter[Place]:
    """The free GPUs for its missing pods. The scheduler spreads pods, which leaves large ones less room."""
    need, room, seats = Need.of(new, world), Room(world), Counter[Place]()
    for _ in range(_missing(world, new)):
        node = max(need.nodes, key=lambda name: room.free_soon(need, name), default=None)
        if node is None or room.free_soon(need, node) < need.count:
            break
        room.claim(need, room.opening(need, node))
        seats[node, need.resource] += need.count
    return seats


def _claim(world: RolloutInput, new: RevisionState, seats: Counter[Place]) -> _Claim:
    need, missing = Need.of(new, world), _missing(world, new)
    is_short = seats.total() < missing * need.count and not need.elastic
    old_nodes = {pod.node for each in world.revisions.values() if each is not new for pod in each.pods}
    return _Claim(frozenset(need.nodes if missing else ()), is_short and not old_nodes.isdisjoint(need.nodes))


def _state(subject: DeploymentView, plan: ResolvedRevision) -> RevisionState:
    own = sorted(
        (pod for pod in subject.pods if pod.revision == plan.revision.hash and not pod.ended),
        key=lambda pod: (pod.created, pod.name),
    )
    pods = tuple(pod for pod in own if not pod.terminating)
    return RevisionState(plan, pods, tuple(pod for pod in own if pod.terminating), replicas=len(pods))
