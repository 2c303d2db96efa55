"""Evidence as it comes back from status: from an earlier version, from a later one, or damaged."""

import math
from collections import Counter

from vllm_fleet.api.evidence import FORMAT, Evidence, Side, Tally
from vllm_fleet.rollout.analysis import pairs, windows
from vllm_fleet.rollout.analysis.accumulate import LATENCIES
from vllm_fleet.rollout.analysis.activity import METRICS, REQUEST_LOG
from vllm_fleet.rollout.analysis.from_metrics import failures
from vllm_fleet.rollout.analysis.matching import GROUP_LENGTH

_LARGEST = 2**53


def damage(evidence: Evidence) -> str | None:
    if not 1 <= evidence.format <= FORMAT or evidence.source not in (None, REQUEST_LOG, METRICS):
        return "the evidence in status is from another version of vllm-fleet"
    amounts = [evidence.observed_seconds, evidence.copies]
    for window in evidence.windows:
        amounts += [window.under_way, window.failed, window.requests - window.failed]
        amounts += [window.stable_failed, window.stable_requests - window.stable_failed]
    if recent := evidence.unexplained:
        amounts += [recent.settled_seconds, recent.failed, recent.requests - recent.failed]
        amounts += [recent.doubt_left_seconds, recent.silence_left_seconds or 0]
    for node in (*evidence.nodes, *evidence.stable_nodes):
        amounts += [node.requests, node.errors, node.samples, 100 - abs(node.slowdown)]
    for drift in evidence.drift:
        amounts += [100 - abs(drift.slowdown), 100 - abs(drift.at_promotion or 0)]
    amounts += [100 - abs(amount) for each in evidence.kind_drift for amount in (each.slowdown, each.peak)]
    is_whole = all(map(_is_whole, (evidence.stable, evidence.target))) and _are_amounts(amounts)
    is_whole &= all(drift.name in LATENCIES for drift in evidence.drift)
    return None if is_whole else "the evidence in status is damaged"


def _is_whole(side: Side) -> bool:
    histogram = side.first_token_buckets
    amounts = [side.pods, side.pod_seconds, side.restarts, side.crashed, side.hung, side.stalled_seconds]
    amounts += [
        side.largest_batch,
        side.largest_load,
        100 - abs(side.inter_token.token_size),
        side.token_pace,
        *vars(side.requests).values(),
        *histogram.counts,
        histogram.total,
    ]
    amounts += [side.requests.synthetic - side.requests.synthetic_failed]
    for tally in (side.clients, *side.kinds):
        parts = (tally.failed, tally.rejected, tally.timed_out, tally.unauthorized, tally.empty)
        amounts += [amount for name, amount in tally if name != "name"]
        amounts += [
            tally.requests - sum(parts),
            tally.unqueued - tally.unfinished,
            tally.timed - tally.late,
            tally.unpaired - tally.unpaired_tool_calls - tally.unpaired_one_word,
        ]
        amounts += [tally.pairs - getattr(tally, name) for name in pairs.COUNTS]
    amounts += [
        count for cursor in side.cursors for count in (cursor.restarts, cursor.extra_read or 0, *cursor.read)
    ]
    rows = [*side.first_token.groups, *side.inter_token.groups, *side.end_to_end.groups]
    return (
        _are_amounts(amounts)
        and len(histogram.bounds) == len(histogram.counts)
        and all(len(row) == GROUP_LENGTH and row[2] >= 0.5 and math.hypot(*row) < _LARGEST for row in rows)
    )


def _are_amounts(amounts: list[float]) -> bool:
    return all(0 <= amount <= _LARGEST for amount in amounts)


def upgraded(evidence: Evidence) -> Evidence:
    """Format 1 came from metrics. Its time and its requests count, and its latencies are measured again."""
    if evidence.format != 1:
        return evidence
    if not (evidence.stable.pods or evidence.target.pods):
        return evidence.model_copy(update={"format": FORMAT})
    stable, target = (
        side.model_copy(update={"clients": _clients(side)}) for side in (evidence.stable, evidence.target)
    )
    result = evidence.model_copy(
        update={"format": FORMAT, "source": METRICS, "stable": stable, "target": target}
    )
    return result.model_copy(
        update={"windows": windows.advance(Evidence(), result, Counter(), max_error_rate=0)}
    )


def _clients(side: Side) -> Tally:
    replies, failed = failures(side.requests)
    requests = max(0, replies - side.requests.synthetic)
    return Tally(requests=requests, failed=min(requests, max(0, failed - side.requests.synthetic_failed)))
