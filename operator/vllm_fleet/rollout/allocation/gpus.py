"""Which revision gets the GPUs, and whether a rollout could finish with those there are."""

from dataclasses import dataclass, replace

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding
from vllm_fleet.cluster.pods import Pod
from vllm_fleet.manifests.traffic_state import TrafficState
from vllm_fleet.rollout.allocation.limits import Limits
from vllm_fleet.rollout.allocation.replicas import Allocation
from vllm_fleet.rollout.allocation.room import Need, Room
from vllm_fleet.rollout.input import RevisionState, RolloutInput


@dataclass(frozen=True)
class ActiveRevisions:
    """The part that each revision plays. Any other is a leftover: rolled back, superseded or expired."""

    stable: RevisionState
    target: RevisionState | None = None
    previous: RevisionState | None = None

    def leftovers(self, world: RolloutInput) -> list[RevisionState]:
        return [r for r in world.revisions.values() if r not in (self.stable, self.target, self.previous)]

    def warm(self) -> list[RevisionState]:
        return [self.previous] if self.previous else []


@dataclass(frozen=True)
class StepTarget:
    """What the current step wants of the target."""

    pods: int = 0
    weight: int = 0
    may_displace: bool = False
    """Whether stable pods may be stopped for it. Not while the rollout is held."""


def allocate(world: RolloutInput, cast: ActiveRevisions, aim: StepTarget) -> Allocation:
    """In order of priority: the stable pods that exist, the target, a whole stable, and then warm pods."""
    limits, stable, target = Limits.of(world.spec), cast.stable, cast.target
    allocation = _begin(world, cast, limits, aim.weight)
    spare = [*cast.warm(), *cast.leftovers(world)]
    if target:
        donors = [*spare, stable] if aim.may_displace else spare
        allocation.shrink(target, aim.pods)
        allocation.trim_to_ceiling(donors)
        allocation.seat(target, donors)
        allocation.grow(target, aim.pods, donors)
    # The scheduler might hand a new stable pod the very GPUs that we are freeing for the target.
    would_race = allocation.awaited_nodes and allocation.awaited_nodes & Need.of(stable, world).nodes.keys()
    if not (target and (aim.weight == 100 or would_race)):
        allocation.grow(stable, limits.replicas, spare)
    if not target:
        _break_deadlock(allocation, world, stable, spare)
    if cast.previous:
        allocation.trim_to_ceiling(cast.warm())
        owner = (world.deployment.metadata.namespace, world.deployment.metadata.name)
        for pod in world.usage.starving.values():
            if (pod.namespace, pod.deployment) != owner and allocation.members[cast.previous]:
                allocation.seat_stranger(pod, cast.warm())
    return allocation


def _begin(world: RolloutInput, cast: ActiveRevisions, limits: Limits, weight: int) -> Allocation:
    def counts(revision: RevisionState, pod: Pod) -> bool:
        """A pod of any other revision may go on serving where it is needed, but never starts to."""
        return (
            revision is cast.stable
            or (revision is cast.target and weight > 0)
            or pod.role is TrafficState.SERVING
        )

    allocation = Allocation(world, limits, counts)
    for leftover in cast.leftovers(world):
        allocation.shrink(leftover, 0)
    allocation.shrink(cast.stable, limits.replicas)
    for warm in cast.warm():
        allocation.shrink(warm, min(sum(pod.node is not None for pod in warm.pods), limits.replicas))
    allocation.seat(cast.stable, [*cast.warm(), *cast.leftovers(world)])
    return allocation


def _break_deadlock(
    allocation: Allocation, world: RolloutInput, stable: RevisionState, spare: list[RevisionState]
) -> None:
    """A rollback must end even if the spare GPU that the rollout used is gone. It then costs one pod."""
    pods = allocation.members[stable]
    is_loading = any(pod.node and not pod.ready and not pod.trouble for pod in pods)
    if len(stable.ready) >= world.spec.replicas or is_loading or not allocation.is_settled:
        return
    if any(pod.node is None and not pod.trouble for pod in pods):
        return
    allocation.floor = max(allocation.available - 1, 0 if world.spec.rollout.allow_downtime else 1)
    if any(pod.node is None for pod in pods):
        allocation.seat(stable, spare)
    else:
        allocation.grow(stable, min(len(pods) + 1, world.spec.replicas), spare)


def shortfall(world: RolloutInput, cast: ActiveRevisions) -> Finding | None:
    """Rehearses the whole rollout, so that one that cannot finish takes nothing from what serves."""
    assert cast.target
    limits, need = Limits.of(world.spec), Need.of(cast.target, world)
    reached = _rehearse(world, cast, limits)
    if reached >= limits.replicas:
        return None
    if (
        _rehearse(world, cast, replace(limits, ceiling=2 * limits.replicas + limits.ceiling))
        >= limits.replicas
    ):
        return Finding(
            code=Code.NO_ROOM_TO_ROLL,
            message="No new pod may start before an old one stops, and no old one may stop first.",
            fix=f"Raise spec.rollout.maxSurge, or {_in_place_fix(world, 1)}.",
        )
    missing, room = limits.replicas - reached, Room(world)
    free = sum(max(room.free_soon(need, node), 0) for node in need.nodes)
    fix = "Add or free GPUs, or lower spec.replicas"
    for floor in _lower_floors(limits):
        if _rehearse(world, cast, replace(limits, floor=floor)) >= limits.replicas:
            missing = 1
            fix = f"Add or free GPUs, or {_in_place_fix(world, limits.replicas - floor)}"
            break
    return Finding(
        code=Code.NOT_ENOUGH_GPUS,
        message=f"The rollout is {missing * need.count} {need.resource} short: it has room for {reached} of"
        f" {limits.replicas} pods, each needing {need.count} on one node. Eligible nodes have {free} free.",
        fix=f"{fix}.",
    )


def _rehearse(world: RolloutInput, cast: ActiveRevisions, limits: Limits) -> int:
    assert cast.target
    donors = [*cast.warm(), *cast.leftovers(world), cast.stable]
    return _begin(world, cast, limits, weight=0).rehearse(cast.target, limits.replicas, donors)


def _lower_floors(limits: Limits) -> list[int]:
    """A node has few GPUs, so if stopping eight more pods at once frees none, only stopping all may."""
    return [floor for floor in range(limits.floor - 1, -1, -1) if floor == 0 or limits.floor - floor <= 8]


def _in_place_fix(world: RolloutInput, unavailable: int) -> str:
    settings = [f"spec.rollout.maxUnavailable to {unavailable}"]
    if unavailable >= world.spec.replicas:
        settings.append("spec.rollout.allowDowntime to true")
    return f"replace pods in place by setting {' and '.join(settings)}"
