"""Adds what pods did to a side's sums."""

import math
from collections.abc import Sequence

from vllm_fleet.api.evidence import MAX_BUCKETS, Histogram, Requests, Side
from vllm_fleet.rollout.analysis.moments import Sample, add_samples
from vllm_fleet.rollout.analysis.readings import Interval


def add_counts(side: Side, intervals: Sequence[Interval], synthetic: int, synthetic_failed: int) -> Side:
    """What counts from the first moment: a cold cache is no excuse for an error."""
    known = side.requests
    requests = Requests(
        answered=known.answered + round(sum(each.done.answered for each in intervals)),
        refused=known.refused + round(sum(each.done.refused for each in intervals)),
        finished=known.finished + round(sum(each.done.finished for each in intervals)),
        broken=known.broken + round(sum(each.done.broken for each in intervals)),
        synthetic=known.synthetic + synthetic,
        synthetic_failed=known.synthetic_failed + synthetic_failed,
    )
    return side.model_copy(
        update={
            "requests": requests,
            "pods": max(side.pods, len(intervals)),
            "pod_seconds": side.pod_seconds + sum(each.seconds for each in intervals),
            "waiting_seconds": side.waiting_seconds + sum(each.waiting * each.seconds for each in intervals),
            "cache_seconds": side.cache_seconds + sum(each.cache_usage * each.seconds for each in intervals),
            "preemptions": side.preemptions + round(sum(each.done.preemptions for each in intervals)),
        }
    )


def add_latencies(side: Side, intervals: Sequence[Interval]) -> Side:
    return side.model_copy(
        update={
            "first_token": add_samples(side.first_token, filter(None, map(_first_token, intervals))),
            "inter_token": add_samples(side.inter_token, filter(None, map(_inter_token, intervals))),
            "end_to_end": add_samples(side.end_to_end, filter(None, map(_end_to_end, intervals))),
            "first_token_buckets": _add_buckets(side.first_token_buckets, intervals),
        }
    )


def _load(interval: Interval) -> float:
    """The batch that a request found itself in: itself, and by Little's law the mean number of others."""
    done = interval.done
    return 1 + (done.later_token_seconds or done.first_token_seconds or done.ended_seconds) / interval.seconds


def _prefilled(interval: Interval) -> float:
    """Leaving out cache hits makes a cold cache more work, rather than a slower build."""
    return max(0, interval.done.prompt_tokens - interval.done.cached_tokens)


def _first_token(interval: Interval) -> Sample | None:
    if (count := interval.done.first_tokens) < 1:
        return None
    work = _prefilled(interval) / count
    return Sample(count, _load(interval), work, interval.done.first_token_seconds / count)


def _inter_token(interval: Interval) -> Sample | None:
    if (count := interval.done.later_tokens) < 1:
        return None
    step = interval.done.later_token_seconds / count
    prefilled_per_step = _prefilled(interval) * step / interval.seconds
    return Sample(count, _load(interval), prefilled_per_step, step)


def _end_to_end(interval: Interval) -> Sample | None:
    done = interval.done
    if done.ended < 1:
        return None
    tokens = done.ended_tokens if done.ended_tokens > done.ended else _prefilled(interval)
    return Sample(done.ended, _load(interval), tokens / done.ended, done.ended_seconds / done.ended)


def _add_buckets(histogram: Histogram, intervals: Sequence[Interval]) -> Histogram:
    bounds, counts, total = histogram.bounds, histogram.counts, histogram.total
    for interval in intervals:
        buckets = interval.first_token_buckets
        if not bounds and buckets:
            bounds = sorted(buckets)[:: math.ceil(len(buckets) / MAX_BUCKETS)]
            counts = [0] * len(bounds)
        if bounds and all(bound in buckets for bound in bounds):
            counts = [count + round(buckets[bound]) for bound, count in zip(bounds, counts, strict=True)]
            total += round(interval.done.first_tokens)
    return Histogram(bounds=bounds, counts=counts, total=total)
