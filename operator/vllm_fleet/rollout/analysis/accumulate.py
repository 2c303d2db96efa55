"""Adds what pods did to the sums in the evidence."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from vllm_fleet.api.evidence import (
    MAX_BUCKETS,
    MAX_KINDS,
    Count,
    Evidence,
    Histogram,
    Latency,
    NodeTally,
    Requests,
    Side,
    Tally,
)
from vllm_fleet.rollout.analysis.activity import ANY_KIND, Activity
from vllm_fleet.rollout.analysis.from_metrics import token_pace
from vllm_fleet.rollout.analysis.matching import add_samples, slowdown, weight
from vllm_fleet.rollout.analysis.request_log import ROUTES_WITHOUT_MODEL
from vllm_fleet.rollout.analysis.windows import of_any_way

LATENCIES = ("first_token", "inter_token", "end_to_end")
_MAX_NODES = 6
_MAX_REASONS = 8
_ENOUGH_SAMPLES = 200
_BOUNDS = (0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, 80, 160)


def add_counts(side: Side, activities: Sequence[Activity]) -> Side:
    """What counts from the first moment: a cold cache is no excuse for an error."""
    requests = Counter(dict(side.requests))
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    waits: defaultdict[str, list[float]] = defaultdict(list)
    for activity in activities:
        requests.update(activity.requests)
        for kind, more in activity.kinds.items():
            counts[kind].update(more)
            waits[kind] += activity.waits[kind]
    everything: Counter[str] = Counter()
    kinds = {tally.name: tally for tally in side.kinds}
    for kind, more in counts.items():
        # Such calls would dilute the failures of those that ask the model.
        everything.update({"unproven": more["unproven"]} if kind in ROUTES_WITHOUT_MODEL else more)
        if kind != ANY_KIND:
            kinds[kind] = _add(kinds.get(kind) or Tally(name=kind), more, waits[kind])
    by_interest = sorted(kinds.values(), key=lambda tally: (of_any_way(tally).rate < 0.5, -tally.requests))
    if len(by_interest) > MAX_KINDS:  # Half of the room stays with the most used, however many fail.
        by_interest[MAX_KINDS // 2 :] = sorted(
            by_interest[MAX_KINDS // 2 :], key=lambda tally: -tally.requests
        )
    stalled = max((each.stalled_seconds for each in activities), default=0)
    stalled_nodes = {each.node for each in activities if each.stalled_seconds > stalled / 2}
    return side.model_copy(
        update={
            "requests": Requests(**requests),
            "clients": _add(
                side.clients,
                everything,
                [wait for kind, each in waits.items() if kind not in ROUTES_WITHOUT_MODEL for wait in each],
            ),
            "kinds": sorted(by_interest[:MAX_KINDS], key=lambda tally: tally.name),
            "restarts": side.restarts + sum(each.restarts for each in activities),
            "crashed": side.crashed + sum(each.crashed for each in activities),
            "hung": sum(each.hung for each in activities),
            "stalled_seconds": stalled,
            "stalled_node": stalled_nodes.pop() if len(stalled_nodes) == 1 else None,
            "largest_batch": max([side.largest_batch, *(each.largest_batch for each in activities)]),
            "largest_load": max([side.largest_load, *(each.largest_load for each in activities)]),
        }
    )


def _add(tally: Tally, counts: Counter[str], waits: Sequence[float]) -> Tally:
    update: dict[str, float] = {
        name: round(getattr(tally, name) + count, 4) for name, count in counts.items()
    }
    if waits:
        update["waited_seconds"] = round(tally.waited_seconds + sum(waits), 4)
        update["longest_wait_seconds"] = round(max(tally.longest_wait_seconds, *waits), 4)
    return tally.model_copy(update=update)


def add_reasons(known: Sequence[Count], more: Sequence[Counter[str]]) -> list[Count]:
    """The most frequent first."""
    totals = sum(more, Counter({each.name: each.requests for each in known}))
    return [Count(name=str(name), requests=count) for name, count in totals.most_common(_MAX_REASONS)]


def add_pressure(side: Side, activities: Sequence[Activity]) -> Side:
    intervals = [each.interval for each in activities if each.interval]
    return side.model_copy(
        update={
            "pod_seconds": side.pod_seconds + sum(each.seconds for each in intervals),
            "waiting_seconds": side.waiting_seconds + sum(each.waiting * each.seconds for each in intervals),
            "cache_seconds": side.cache_seconds + sum(each.cache_usage * each.seconds for each in intervals),
            "preemptions": side.preemptions + round(sum(each.done.preemptions for each in intervals)),
        }
    )


def add_token_pace(side: Side, activities: Sequence[Activity]) -> Side:
    pace = side.token_pace
    for latest in filter(None, (token_pace(each.interval) for each in activities if each.interval)):
        pace = 0.95 * (pace or latest) + 0.05 * latest
    return side.model_copy(update={"token_pace": round(pace, 6)})


def add_latencies(side: Side, activities: Sequence[Activity], kept: float = 1) -> Side:
    """Earlier samples keep that weight, once there are enough of them."""
    update: dict[str, Any] = {}
    for name in LATENCIES:
        if samples := [sample for activity in activities for sample in activity.samples[name]]:
            known = getattr(side, name)
            update[name] = add_samples(known, samples, kept if weight(known) > _ENOUGH_SAMPLES else 1)
    sizes = [
        size for activity in activities if activity.samples["inter_token"] for size in activity.token_sizes
    ]
    if sizes:
        known, latest = side.inter_token.token_size, update["inter_token"]
        share = min(1, len(sizes) / weight(latest)) if known else 1
        size = round(known + share * (statistics.fmean(sizes) - known), 4)
        update["inter_token"] = latest.model_copy(update={"token_size": size})
    return side.model_copy(update=update)


def add_first_tokens(side: Side, activities: Sequence[Activity], limit: float, *, from_log: bool) -> Side:
    histogram = side.first_token_buckets
    bounds, counts, total = histogram.bounds, histogram.counts, histogram.total
    for activity in activities:
        if from_log:
            times = activity.first_tokens
            buckets = {bound: sum(time <= bound for time in times) for bound in {*_BOUNDS, limit, *bounds}}
            added = len(times)
        elif activity.interval:
            buckets = {bound: round(count) for bound, count in activity.interval.first_token_buckets.items()}
            added = round(activity.interval.done.first_tokens)
        else:
            continue
        if not bounds and buckets:
            bounds = sorted(buckets)[:: math.ceil(len(buckets) / MAX_BUCKETS)]
            counts = [0] * len(bounds)
        if bounds and all(bound in buckets for bound in bounds):
            counts = [count + buckets[bound] for bound, count in zip(bounds, counts, strict=True)]
            total += added
    return side.model_copy(
        update={"first_token_buckets": Histogram(bounds=bounds, counts=counts, total=total)}
    )


def add_nodes(evidence: Evidence, activities: Sequence[Activity], kept: float) -> list[NodeTally]:
    nodes = {node.name: node for node in evidence.nodes}
    for activity in activities:
        requests = activity.requests["synthetic"] + sum(
            counts["requests"] for counts in activity.kinds.values()
        )
        if not (requests or any(activity.samples.values())):
            continue
        name = activity.node or ""
        more = NodeTally(name=name, requests=requests, errors=activity.errors)
        if len({each.node for each in activities}) > 1:
            more = more.model_copy(update=speed(evidence.stable, activity))
        nodes[name] = merged(nodes.get(name) or NodeTally(name=name), more, kept)
    rest = nodes.pop("", None)
    worst = sorted(
        nodes.values(), key=lambda node: -(10 * node.errors / (10 + node.requests) + node.slowdown)
    )
    for node in worst[_MAX_NODES:]:
        rest = merged(rest or NodeTally(name=""), node, 1)
    return sorted([*worst[:_MAX_NODES], *filter(None, [rest])], key=lambda node: node.name)


def speed(stable: Side, activity: Activity) -> dict[str, float]:
    for name in ("inter_token", "end_to_end"):
        if samples := activity.samples[name]:
            slower = slowdown(getattr(stable, name), add_samples(Latency(), samples))
            if slower:
                return {"samples": len(samples), "slowdown": slower.beyond_load}
    return {}


def merged(node: NodeTally, more: NodeTally, kept: float) -> NodeTally:
    earlier = node.samples * (kept if node.samples > _ENOUGH_SAMPLES / 4 else 1)
    samples = earlier + more.samples
    return NodeTally(
        name=node.name,
        requests=node.requests + more.requests,
        errors=node.errors + more.errors,
        samples=round(samples, 2),
        slowdown=round((earlier * node.slowdown + more.samples * more.slowdown) / samples, 4)
        if samples
        else 0,
    )
