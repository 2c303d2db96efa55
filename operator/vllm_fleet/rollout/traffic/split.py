"""Divides traffic among the pods that are ready and staying. Capacity comes first, and the weight second."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from vllm_fleet.cluster.pods import Pod
from vllm_fleet.manifests.traffic_state import TrafficState
from vllm_fleet.rollout.allocation.gpus import ActiveRevisions
from vllm_fleet.rollout.allocation.limits import Limits
from vllm_fleet.rollout.input import RevisionState


@dataclass(frozen=True)
class Split:
    weights: dict[str, int]
    """Percentages by revision, without the zeros."""
    serving: frozenset[str]
    """The ready pods that the Service should select."""


def split(
    members: Mapping[RevisionState, Sequence[Pod]],
    cast: ActiveRevisions,
    aim: int,
    limits: Limits,
    *,
    by_gateway: bool,
) -> Split:
    # Pods that already serve come first, so that a label moves only when a count changes.
    ready = {
        revision: sorted(
            (pod for pod in pods if pod.ready), key=lambda pod: pod.role is not TrafficState.SERVING
        )
        for revision, pods in members.items()
    }
    old = ready.pop(cast.stable)
    new = ready.pop(cast.target) if cast.target else []
    # What is left of other revisions has been kept only because the floor needs it.
    stopgaps = {r: kept for r, pods in ready.items() if (kept := [p for p in pods if p.serves])}
    if cast.previous and len(old) >= limits.replicas:
        stopgaps.pop(cast.previous, None)  # It is kept warm, and may not have left traffic yet.
    stopgap_pods = [pod for pods in stopgaps.values() for pod in pods]
    if aim == 0:
        new = [pod for pod in new if pod.serves]
    weight, new_count = _target_share(len(old) + len(stopgap_pods), len(new), aim, limits)
    old_count = 0 if weight == 100 else _closest_count(len(old), new_count, weight, limits)
    if by_gateway:  # It reaches every pod of a revision that has a weight.
        old_count, new_count = len(old) if weight < 100 else 0, len(new) if weight else 0
    serving = [*old[:old_count], *new[:new_count], *(stopgap_pods if weight < 100 else ())]

    weights = {cast.target.hash: weight} if cast.target else {}
    others = {cast.stable: old} | stopgaps
    carriers = sum(map(len, others.values()))
    weights |= {r.hash: (100 - weight) * len(pods) // carriers for r, pods in others.items() if pods}
    fallback = next((revision for revision, pods in others.items() if pods), cast.stable).hash
    weights[fallback] = weights.get(fallback, 0) + 100 - sum(weights.values())
    return Split(
        {name: w for name, w in sorted(weights.items()) if w}, frozenset(pod.name for pod in serving)
    )


def _target_share(old: int, new: int, aim: int, limits: Limits) -> tuple[int, int]:
    """The target's weight and pods: no more than it can carry, and no less than the others cannot."""
    weight = min(aim, 100 * new // limits.replicas) if limits.replicas else 0
    filling_in = min(new, max(limits.floor, 1) - old)
    if filling_in > 0:
        weight = max(weight, math.ceil(100 * filling_in / (filling_in + old)))
    return weight, min(new, max(limits.pods_for(weight), filling_in))


def _closest_count(old: int, new: int, weight: int, limits: Limits) -> int:
    """A Service picks pods evenly, so old pods stand by where that brings the split closer to the weight."""
    if not (old and new):
        return old
    fewest = min(old, max(limits.replicas - new, 1))
    return min(range(old, fewest - 1, -1), key=lambda count: abs(100 * new / (new + count) - weight))
