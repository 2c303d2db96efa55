"""Whether one node, rather than the build, may be the cause."""

import math

from vllm_fleet.api.evidence import Evidence
from vllm_fleet.rollout.analysis.confidence import Share
from vllm_fleet.rollout.analysis.windows import REFUSALS, FailureRun

_FEWEST_SAMPLES = 30
_APART = 0.15  # In logarithms: well over what equal pods differ by.


def failing_node(evidence: Evidence, run: FailureRun, *, is_tied_to_a_kind: bool) -> str | None:
    if not evidence.nodes:
        return None
    worst = max(evidence.nodes, key=lambda node: node.errors / (10 + node.requests))
    if not worst.name or 2 * worst.errors < run.new.bad:
        return None
    here = Share(worst.errors, worst.requests)
    others = sum(
        (Share(node.errors, node.requests) for node in evidence.nodes if node is not worst), Share(0, 0)
    )
    if others.total and here.likely_worse_than(others) and others.rate <= max(run.limit, here.rate / 10):
        return worst.name
    is_partial = run.name not in REFUSALS and run.new.rate < 0.9 and not is_tied_to_a_kind
    return worst.name if is_partial and not others.likely_above(run.limit) and others.total < 100 else None


def only_node(evidence: Evidence) -> str | None:
    return evidence.nodes[0].name or None if len(evidence.nodes) == 1 else None


def slow_node(evidence: Evidence, limit: float, fewest: int = _FEWEST_SAMPLES) -> tuple[str, float] | None:
    """A node that takes the new pods over the limit, while the others are within it, and its ratio."""
    measured = [node for node in evidence.nodes if node.samples]
    worst = max(measured, key=lambda node: node.slowdown, default=None)
    samples = sum(node.samples for node in measured if node is not worst)
    if not (worst and worst.name and min(worst.samples, samples) >= fewest):
        return None
    others = sum(node.samples * node.slowdown for node in measured if node is not worst) / samples
    together = (samples * others + worst.samples * worst.slowdown) / (samples + worst.samples)
    is_alone = others <= math.log(limit) < together and worst.slowdown - others > _APART
    return (worst.name, math.exp(worst.slowdown)) if is_alone else None
