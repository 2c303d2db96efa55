"""Node drains: no eviction takes a revision's last pod while it has traffic, so we move that pod ourselves.

A refused eviction leaves no trace in the cluster. The cordon or the taint before it is all there is to see.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from vllm_fleet.api.base import count_of
from vllm_fleet.api.deployment import Spec
from vllm_fleet.cluster.replicas import Replica
from vllm_fleet.compat.nodes.node import AUTOSCALER_TAINT, CORDONED
from vllm_fleet.rollout.allocation.gpus import ActiveRevisions
from vllm_fleet.rollout.allocation.replicas import Allocation
from vllm_fleet.rollout.input import RevisionState, RolloutInput


@dataclass
class Drains:
    waiting: dict[RevisionState, tuple[Replica, str]] = field(default_factory=dict)
    """The last ready replica, and what shows that its node is being drained."""
    replaced: set[RevisionState] = field(default_factory=set)
    """Those to start a replacement for. With no room it stays pending, which is what wakes an autoscaler."""
    relieved: RevisionState | None = None
    """It has no room for another replica, so the other revision takes its traffic and the drain may go on."""


def is_pinned(spec: Spec) -> bool:
    return count_of(spec.disruption.max_unavailable, 1, math.ceil) == 0


def all_but_one(spec: Spec, replicas: int) -> int | str:
    """How many may be evicted at once if one must stay."""
    allowed = spec.disruption.max_unavailable
    return replicas - 1 if 0 < replicas <= count_of(allowed, replicas, math.ceil) else allowed


def drain_under(observed: RolloutInput, replica: Replica) -> str | None:
    classes = filter(None, map(observed.fleet.class_of, sorted(replica.nodes)))
    return next(filter(None, (each.drain_sign for each in classes)), None)


def was_cordoned_before(observed: RolloutInput, replica: Replica) -> bool:
    """Before an operator upgrade, which must move no pod. That cordon meant no move when it was set."""
    return drain_under(observed, replica) == CORDONED and not replica.leader.moves_on_cordon


def plan_drains(
    observed: RolloutInput,
    active: ActiveRevisions,
    allocation: Allocation,
    weights: Mapping[str, int],
    guarded: Sequence[RevisionState],
) -> Drains:
    """Makes room for each replacement, first for the stable revision's."""
    drains, stable, target = Drains(), active.stable, active.target
    for revision in guarded:
        if last := _last_replica(observed, revision, allocation):
            drains.waiting[revision] = last
    movable = {each for each, (last, _) in drains.waiting.items() if not was_cordoned_before(observed, last)}
    lacks_room: list[RevisionState] = []
    if stable in movable:
        drains.replaced.add(stable)
        preemptible = [*active.spare, target] if target else active.spare
        if not allocation.place_replacement(stable, preemptible):
            lacks_room.append(stable)
    if target and not any(each.ready for each in allocation.members[target]):
        drains.waiting.pop(target, None)  # It has just made way.
    elif target and target in movable:
        preemptible = active.spare if stable.hash in weights else [*active.spare, stable]
        # The scheduler and the API server know of shortages that we do not count.
        is_refused = target.failure or any(r.has_failure and not r.is_scheduled for r in target.replicas)
        if not allocation.place_replacement(target, preemptible) or is_refused:
            lacks_room.insert(0, target)
        # The scheduler might hand it the GPUs that are meant for the stable revision's.
        first = allocation.replacements.get(stable)
        if target not in lacks_room or stable not in movable or (first and first.is_scheduled):
            drains.replaced.add(target)
    # One that stands in for the stable revision need not move if that is about to take over.
    if not any(each.is_scheduled and not (each.ready or each.has_failure) for each in stable.replicas):
        drains.replaced |= {r for r in active.spare if r in movable and allocation.place_replacement(r, ())}
    is_shared = target and stable.hash in weights and target.hash in weights
    if is_shared and lacks_room and allocation.available > max(allocation.floor, 1):
        drains.relieved = lacks_room[0]
    return drains


def _last_replica(
    observed: RolloutInput, revision: RevisionState, allocation: Allocation
) -> tuple[Replica, str] | None:
    # A move goes on if the old pod turns unready, or the replacement would have to load from the start.
    ready = [each for each in allocation.members[revision] if each.ready or each.leader.moving]
    if len(ready) != 1:
        return None
    [last], replacement = ready, allocation.replacements.get(revision)
    sign = drain_under(observed, last)
    # Cluster Autoscaler gives up after two minutes and tries again later. Few models load that fast.
    if last.leader.moving == AUTOSCALER_TAINT and replacement and not replacement.has_failure:
        sign = sign or (AUTOSCALER_TAINT if replacement.nodes - last.nodes else None)
    return (last, sign) if sign else None
