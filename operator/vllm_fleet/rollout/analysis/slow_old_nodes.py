"""Keeps an old pod on a slow node out of the baseline, where it would make any new build look fast."""

import statistics
from collections.abc import Sequence

from vllm_fleet.api.evidence import Evidence, NodeTally
from vllm_fleet.rollout.analysis import accumulate
from vllm_fleet.rollout.analysis.activity import Activity, Scrape

_MEMORY = 16  # Samples.
_APART = 0.2  # In logarithms: more than healthy nodes with one model of GPU differ by.


def follow(evidence: Evidence, activities: Sequence[Activity]) -> list[NodeTally]:
    """Each node's latest samples, beside those of all the old pods."""
    names = sorted({activity.node for activity in activities if activity.node})
    if len(names) < 2:
        return []
    baseline = evidence.stable
    if not (baseline.inter_token.groups or baseline.end_to_end.groups):
        baseline = accumulate.add_latencies(baseline, activities)
    known = {node.name: node for node in evidence.stable_nodes}
    nodes = {name: known.get(name) or NodeTally(name=name) for name in names}
    for activity in activities:
        if activity.node and (speed := accumulate.speed(baseline, activity)):
            node = nodes[activity.node]
            earlier = node.model_copy(update={"samples": min(node.samples, _MEMORY)})
            nodes[node.name] = accumulate.merged(
                earlier, NodeTally(name=node.name).model_copy(update=speed), 1
            )
    return list(nodes.values())


def leave_out(nodes: Sequence[NodeTally], activities: Sequence[Activity], new: Sequence[Scrape]) -> None:
    """A node that has a new pod too stays in, since it slows down both builds."""
    measured = {node.name: node.slowdown for node in nodes if node.samples >= _MEMORY / 2}
    usual = statistics.median_low(measured.values() or [0])
    for activity in activities:
        is_slow = activity.node in measured and measured[activity.node] > usual + _APART
        if is_slow and all(scrape.node != activity.node for scrape in new):
            activity.samples.clear()
