"""Books GPUs for rollouts, so that no two count on the same free ones."""

from collections import Counter
from copy import copy
from dataclasses import dataclass
from datetime import UTC, datetime

from vllm_fleet.api.deployment import Spec
from vllm_fleet.api.findings import Finding
from vllm_fleet.manifests.blueprint import Blueprint, blueprint
from vllm_fleet.manifests.revision import Revision
from vllm_fleet.manifests.roles import Role
from vllm_fleet.migration.estate import Estate, Key, Subject
from vllm_fleet.rollout.capacity import Cast, shortfall
from vllm_fleet.rollout.pacing import obstacle_to_return
from vllm_fleet.rollout.room import Need, Room, held_by
from vllm_fleet.rollout.usage import Place
from vllm_fleet.rollout.world import RevisionState, World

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


class Ledger:
    def __init__(self, estate: Estate) -> None:
        self._estate = estate
        self._usage = copy(estate.usage)
        self._usage.held, self._usage.warm = Counter(estate.usage.held), Counter(estate.usage.warm)
        self._claims: dict[Key, _Claim] = {}
        self._recorded: dict[tuple[Key, str], Blueprint] = {}

    def blueprint(self, subject: Subject, revision: Revision) -> Blueprint:
        deployment, estate = subject.deployment, self._estate
        lessons = deployment.status.learned or ()
        return blueprint(deployment.metadata.name, revision, estate.policy, estate.fleet, lessons=lessons)

    def recorded(self, subject: Subject, revision: str) -> Blueprint | None:
        """The blueprint of one of its kept revisions."""
        key, record = (subject.key, revision), subject.records.get(revision)
        if record and key not in self._recorded:
            self._recorded[key] = self.blueprint(subject, record)
        return self._recorded.get(key)

    def shortfall(self, subject: Subject, spec: Spec, target: Blueprint) -> Finding | None:
        """The deployment's own rehearsal, on the GPUs that nobody has booked."""
        world, stable, new = self._world(subject, spec, target)
        return shortfall(world, Cast(stable, new)) if stable else None

    def obstacle_to_return(self, subject: Subject, earlier: Blueprint) -> Finding | None:
        world, stable, old = self._world(subject, subject.deployment.spec, earlier)
        return obstacle_to_return(world, stable, old) if stable and stable is not old else None

    def is_contested(self, subject: Subject, spec: Spec, target: Blueprint) -> bool:
        """Whether it and a booked rollout might each take GPUs that the other has freed for itself."""
        world, _, new = self._world(subject, spec, target)
        claim = _claim(world, new, _seats(world, new))
        return any(claim.clashes_with(other) for key, other in self._claims.items() if key != subject.key)

    def book(self, subject: Subject, spec: Spec, target: Blueprint, *, as_if_done: bool = False) -> None:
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
        self._usage.warm.subtract(held_by(pod for pod in own if pod.role is Role.WARM))

    def book_rollouts(self, *, as_if_done: bool = False) -> None:
        """For all that are under way, whoever started them, and for the old pods of those rolled back."""
        for subject in self._estate.subjects.values():
            rollout = subject.deployment.status.rollout
            if rollout is None or not (subject.is_rolling or (rollout.failure and subject.lacks_pods)):
                continue
            awaited = subject.stable.hash if rollout.failure and subject.stable else rollout.revision
            if target := self.recorded(subject, awaited):
                self.book(subject, subject.deployment.spec, target, as_if_done=as_if_done)

    def _world(
        self, subject: Subject, spec: Spec, target: Blueprint
    ) -> tuple[World, RevisionState | None, RevisionState]:
        new = _state(subject, target)
        revisions = {new.hash: new}
        # Its own warm pods give way to it too.
        names = {pod.revision for pod in subject.pods} | {subject.stable.hash if subject.stable else None}
        for name in filter(None, names):
            if name not in revisions and (kept := self.recorded(subject, name)):
                revisions[name] = _state(subject, kept)
        world = World(
            now=_TIMELESS,
            deployment=subject.deployment.model_copy(update={"spec": spec}),
            fleet=self._estate.fleet,
            revisions=revisions,
            wanted=new,
            usage=self._usage,
            autoscaled_pools=frozenset(pool.name for pool in self._estate.policy.pools if pool.autoscaled),
        )
        return world, revisions[subject.stable.hash] if subject.stable else None, new


def _missing(world: World, new: RevisionState) -> int:
    return max(world.spec.replicas - sum(pod.node is not None for pod in new.pods), 0)


def _seats(world: World, new: RevisionState) -> Counter[Place]:
    """The free GPUs for its missing pods. The scheduler spreads pods, which leaves large ones less room."""
    need, room, seats = Need.of(new, world), Room(world), Counter[Place]()
    for _ in range(_missing(world, new)):
        node = max(need.nodes, key=lambda name: room.free_soon(need, name), default=None)
        if node is None or room.free_soon(need, node) < need.count:
            break
        room.claim(need, room.opening(need, node))
        seats[node, need.resource] += need.count
    return seats


def _claim(world: World, new: RevisionState, seats: Counter[Place]) -> _Claim:
    need, missing = Need.of(new, world), _missing(world, new)
    is_short = seats.total() < missing * need.count and not need.elastic
    old_nodes = {pod.node for each in world.revisions.values() if each is not new for pod in each.pods}
    return _Claim(frozenset(need.nodes if missing else ()), is_short and not old_nodes.isdisjoint(need.nodes))


def _state(subject: Subject, plan: Blueprint) -> RevisionState:
    own = sorted(
        (pod for pod in subject.pods if pod.revision == plan.revision.hash and not pod.ended),
        key=lambda pod: (pod.created, pod.name),
    )
    pods = tuple(pod for pod in own if not pod.terminating)
    return RevisionState(plan, pods, tuple(pod for pod in own if pod.terminating), replicas=len(pods))
