"""Divides traffic among the replicas that are ready and staying. Capacity comes before the weight."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from vllm_fleet.cluster.replicas import Replica
from vllm_fleet.manifests.metadata import TrafficState
from vllm_fleet.rollout.allocation.gpus import ActiveRevisions
from vllm_fleet.rollout.allocation.limits import Limits
from vllm_fleet.rollout.input import RevisionState


@dataclass(frozen=True)
class Split:
    weights: dict[str, int]
    """Percentages by revision, without the zeros."""
    serving: frozenset[str]
    """The ready replicas that the Service should select."""


def split(
    members: Mapping[RevisionState, Sequence[Replica]],
    active: ActiveRevisions,
    goal: int,
    limits: Limits,
    *,
    is_weighted: bool,
) -> Split:
    able = {each.name for replicas in members.values() for each in replicas if each.ready}
    able = (able - active.withheld) or able
    # Replicas that already serve come first, so that a label moves only when a count changes.
    ready = {
        revision: sorted(
            (each for each in replicas if each.name in able),
            key=lambda each: each.traffic is not TrafficState.SERVING,
        )
        for revision, replicas in members.items()
    }
    old = ready.pop(active.stable)
    new = ready.pop(active.target) if active.target else []
    # What is left of other revisions has been kept only because the floor needs it.
    stopgaps = {
        r: kept for r, replicas in ready.items() if (kept := [each for each in replicas if each.serves])
    }
    if active.previous and len(old) >= limits.replicas:
        stopgaps.pop(active.previous, None)  # It is kept warm, and may not have left traffic yet.
    elif active.previous and (standing_in := ready[active.previous][: _gap(active, old, new, limits)]):
        stopgaps[active.previous] = max(stopgaps.get(active.previous, []), standing_in, key=len)
    stopgap_replicas = [each for replicas in stopgaps.values() for each in replicas]
    if goal == 0:
        new = [each for each in new if each.serves]
    weight, new_count = _target_share(len(old) + len(stopgap_replicas), len(new), goal, limits)
    old_count = 0 if weight == 100 else _closest_count(len(old), new_count, weight, limits)
    if is_weighted:  # It reaches every replica of a revision that has a weight.
        old_count, new_count = len(old) if weight < 100 else 0, len(new) if weight else 0
    serving = [*old[:old_count], *new[:new_count], *(stopgap_replicas if weight < 100 else ())]

    weights = {active.target.hash: weight} if active.target else {}
    others = {active.stable: old} | stopgaps
    carriers = sum(map(len, others.values()))
    weights |= {
        r.hash: (100 - weight) * len(replicas) // carriers for r, replicas in others.items() if replicas
    }
    fallback = next((revision for revision, replicas in others.items() if replicas), active.stable).hash
    weights[fallback] = weights.get(fallback, 0) + 100 - sum(weights.values())
    return Split(
        {name: w for name, w in sorted(weights.items()) if w}, frozenset(each.name for each in serving)
    )


def _gap(active: ActiveRevisions, old: Sequence[Replica], new: Sequence[Replica], limits: Limits) -> int:
    """How many warm replicas should serve: in an outage, or for those taken off a suspected node."""
    if active.previous_bypasses_proxy:
        return 0
    is_moving = active.stable.suspected_nodes and not (active.target or active.previous_is_broken)
    return limits.replicas - len(old) if is_moving or active.needs_previous or not (old or new) else 0


def _target_share(old: int, new: int, goal: int, limits: Limits) -> tuple[int, int]:
    """The target's weight and replicas: no more than it can carry, and no less than the others cannot."""
    weight = min(goal, 100 * new // limits.replicas) if limits.replicas else 0
    filling_in = min(new, max(limits.floor, 1) - old)
    if filling_in > 0:
        weight = max(weight, math.ceil(100 * filling_in / (filling_in + old)))
    return weight, min(new, max(limits.replicas_for(weight), filling_in))


def _closest_count(old: int, new: int, weight: int, limits: Limits) -> int:
    """A Service picks evenly, so old replicas stand by where that brings the split closer to the weight."""
    if not (old and new):
        return old
    fewest = min(old, max(limits.replicas - new, 1))
    return min(range(old, fewest - 1, -1), key=lambda count: abs(100 * new / (new + count) - weight))
