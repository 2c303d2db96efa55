"""Moves GPUs between revisions, one pod at a time, within the floor and the ceiling."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from vllm_fleet.cluster.pods import Pod
from vllm_fleet.manifests.traffic_state import TrafficState
from vllm_fleet.rollout.allocation.limits import Limits
from vllm_fleet.rollout.allocation.room import Need, Opening, Room
from vllm_fleet.rollout.input import RevisionState, RolloutInput

# Stands for a pod that a ReplicaSet is about to create.
_UNBORN = Pod("")

Victim = tuple[RevisionState, Pod]


def _worth(pod: Pod) -> tuple[bool, bool, bool, bool]:
    """A shrinking ReplicaSet gives up its pods in this order, so we plan in the same one."""
    return (
        pod.node is not None,
        pod.ready,
        pod.role is not TrafficState.LEAVING,
        pod.role is TrafficState.SERVING,
    )


class Allocation:
    """Starts from what the ReplicaSets ask for now. `counts` says which ready pods hold up the floor."""

    def __init__(
        self, world: RolloutInput, limits: Limits, counts: Callable[[RevisionState, Pod], bool]
    ) -> None:
        self.floor = limits.floor
        self.members: dict[RevisionState, list[Pod]] = {}
        """Each revision's pods that stay, least worth first."""
        self.leaving: dict[RevisionState, list[Pod]] = defaultdict(list)
        self.awaited_nodes: set[str] = set()
        """Where a pod is promised GPUs that are not free yet."""
        self._world = world
        self._ceiling = limits.ceiling
        self._counts = counts
        self._room = Room(world)
        self._promised = 0
        self._on_the_way_out = sum(len(world.draining(revision)) for revision in world.revisions.values())
        self._available = sum(counts(r, pod) for r in world.revisions.values() for pod in r.ready)
        for revision in world.revisions.values():
            asked = revision.replicas or 0
            newest_first = revision.pods[::-1]
            pods = sorted(newest_first, key=_worth)
            self.members[revision] = [_UNBORN] * (asked - len(pods)) + pods
            for pod in pods[: max(len(pods) - asked, 0)]:
                self._drop(revision, pod)

    @property
    def available(self) -> int:
        return self._available

    @property
    def is_settled(self) -> bool:
        return not (self._on_the_way_out or self._promised)

    def shrink(self, revision: RevisionState, size: int) -> None:
        """As far as the floor allows."""
        for pod in self.members[revision][: max(len(self.members[revision]) - size, 0)]:
            if self._can_spare([(revision, pod)]):
                self._drop(revision, pod)

    def trim_to_ceiling(self, donors: Sequence[RevisionState]) -> None:
        while self._size > self._ceiling and self._drop_any(donors):
            pass

    def seat(self, revision: RevisionState, donors: Sequence[RevisionState]) -> None:
        """Finds room for the revision's pods that have no node yet."""
        pending = sum(pod.node is None for pod in self.members[revision])
        if pending:
            self._claim_all(Need.of(revision, self._world), pending, donors)

    def seat_stranger(self, pod: Pod, donors: Sequence[RevisionState]) -> None:
        self._claim_all(Need.of_stranger(pod, self._world), 1, donors)

    def grow(self, revision: RevisionState, size: int, donors: Sequence[RevisionState]) -> None:
        """Adds each pod for which there is room now, and starts to make room for the others."""
        for opening in self._make_room(revision, size, donors):
            if opening.is_free and self._size + self._on_the_way_out < self._ceiling:
                self.members[revision].insert(0, _UNBORN)
            else:
                self._promised += 1

    def rehearse(self, revision: RevisionState, size: int, donors: Sequence[RevisionState]) -> int:
        """How large it could get if each of its pods became ready in turn. Spoils the allocation."""
        for pod in [pod for pod in self.members[revision] if pod.node is None]:
            self._drop(revision, pod)
        members = self.members[revision]
        self._available += sum(not (pod.ready and self._counts(revision, pod)) for pod in members)
        for _ in self._make_room(revision, size, donors):
            members.append(_UNBORN)
            self._available += 1
        return len(members)

    @property
    def _size(self) -> int:
        return sum(map(len, self.members.values())) + self._promised

    def _make_room(
        self, revision: RevisionState, size: int, donors: Sequence[RevisionState]
    ) -> Iterator[Opening]:
        missing = size - len(self.members[revision])
        if missing <= 0:
            return
        need = Need.of(revision, self._world)
        openings = self._room.openings(need)
        for _ in range(missing):
            opening = next(openings, None) or self._vacate(need, donors)
            if opening is None or (self._size >= self._ceiling and not self._drop_any(donors)):
                return
            self._claim(need, opening)
            yield opening

    def _claim_all(self, need: Need, pods: int, donors: Sequence[RevisionState]) -> None:
        openings = self._room.openings(need)
        for _ in range(pods):
            if (opening := next(openings, None) or self._vacate(need, donors)) is None:
                return
            self._claim(need, opening)

    def _claim(self, need: Need, opening: Opening) -> None:
        self._room.claim(need, opening)
        if opening.node and not opening.is_free:
            self.awaited_nodes.add(opening.node)

    def _vacate(self, need: Need, donors: Sequence[RevisionState]) -> Opening | None:
        """Frees one pod's worth of GPUs on the node where that costs least."""
        tenants: dict[str, list[Victim]] = {p.node: [] for ps in self.leaving.values() for p in ps if p.node}
        for donor in donors:
            for pod in self.members[donor]:
                tenants.setdefault(pod.node or "", []).append((donor, pod))
        options = {
            node: victims
            for node in sorted(tenants.keys() & need.nodes.keys())
            if (victims := self._victims_on(node, need, tenants[node])) is not None
            and self._can_spare(victims)
        }
        if not options:
            return None
        node = min(options, key=lambda node: self._cost(options[node], donors))
        for donor, pod in options[node]:
            # Its ReplicaSet would give these up first, whichever pod we mean.
            for unready in [other for other in self.members[donor] if _worth(other)[:2] < _worth(pod)[:2]]:
                self._drop(donor, unready)
            self._drop(donor, pod)
        return self._room.opening(need, node)

    def _victims_on(self, node: str, need: Need, tenants: list[Victim]) -> list[Victim] | None:
        lacking, victims = need.count - self._room.free_soon(need, node), []
        for donor, pod in tenants:
            if lacking > 0 and (held := dict(pod.devices).get(need.resource)):
                victims.append((donor, pod))
                lacking -= held
        return victims if lacking <= 0 else None

    def _cost(self, victims: Sequence[Victim], donors: Sequence[RevisionState]) -> tuple[int, ...]:
        return (
            self._counted(victims),
            max((donors.index(donor) for donor, _ in victims), default=-1),
            sum(pod.role is not TrafficState.LEAVING for _, pod in victims),
            sum(pod.serves for _, pod in victims),
        )

    def _drop_any(self, donors: Sequence[RevisionState]) -> bool:
        cheapest = ((donor, self.members[donor][0]) for donor in donors if self.members[donor])
        victim = next((victim for victim in cheapest if self._can_spare([victim])), None)
        if victim:
            self._drop(*victim)
        return victim is not None

    def _counted(self, victims: Sequence[Victim]) -> int:
        return sum(pod.ready and self._counts(revision, pod) for revision, pod in victims)

    def _can_spare(self, victims: Sequence[Victim]) -> bool:
        lost = self._counted(victims)
        return lost == 0 or self._available - lost >= self.floor

    def _drop(self, revision: RevisionState, pod: Pod) -> None:
        self.members[revision].remove(pod)
        self._available -= self._counted([(revision, pod)])
        if pod is not _UNBORN:
            self.leaving[revision].append(pod)
            self._room.release(pod)
            self._on_the_way_out += 1
