"""The 95th percentile of the time to the first token, as far as a histogram's buckets tell it."""

import math

from vllm_fleet.api.checks import Check, Result
from vllm_fleet.api.evidence import Evidence, Histogram
from vllm_fleet.rollout.analysis.confidence import Share
from vllm_fleet.util.text import duration, percent

_TAIL = 0.05
_BUNCHING = 3  # Slow requests come in bunches, so this many count as one observation.


def first_token_tail(evidence: Evidence, limit: float) -> Check:
    old, new = evidence.stable.first_token_buckets, evidence.target.first_token_buckets
    result, message = _verdict(old, new, limit)
    return Check(name="ttftP95", result=result, stable=_figure(old), target=_figure(new), message=message)


def _verdict(old: Histogram, new: Histogram, limit: float) -> tuple[Result, str]:
    (old_over, _), (over, maybe_over) = _over(old, limit), _over(new, limit)
    bound = f"maxTTFTp95 of {duration(limit)}"
    found = f"{percent(over.rate)} of {new.total} first tokens took longer than {bound}"
    if over.rate > _TAIL and old_over.surely_above(_TAIL):
        return Result.INCONCLUSIVE, f"{found}, but the old build breaks it too ({percent(old_over.rate)})"
    if over.surely_above(_TAIL) and (not old.total or over.likely_worse_than(old_over)):
        return Result.FAIL, f"{found}, more than 5 % with 99.5 % confidence"
    if maybe_over.rate <= _TAIL and maybe_over.likely_below(4 * _TAIL):
        return Result.PASS, f"at most {percent(maybe_over.rate)} of first tokens took longer than {bound}"
    if over.rate <= _TAIL < maybe_over.rate:
        return (
            Result.INCONCLUSIVE,
            f"{bound} lies within the percentile's bucket, {_figure(new)}: use a bound",
        )
    return Result.INCONCLUSIVE, f"{found}: too few to tell"


def _over(histogram: Histogram, limit: float) -> tuple[Share, Share]:
    """The requests that were slower than the limit for certain, and those that may have been."""
    buckets = list(zip(histogram.bounds, histogram.counts, strict=False))
    maybe_within = min((count for bound, count in buckets if bound >= limit), default=histogram.total)
    within = max((count for bound, count in buckets if bound <= limit), default=0)
    total = histogram.total / _BUNCHING
    return Share(total - maybe_within / _BUNCHING, total), Share(total - within / _BUNCHING, total)


def _figure(histogram: Histogram) -> str | None:
    if not histogram.total:
        return None
    buckets = list(zip(histogram.bounds, histogram.counts, strict=False))
    rank = (1 - _TAIL) * histogram.total
    low = max((bound for bound, count in buckets if count < rank), default=0)
    high = min((bound for bound, count in buckets if count >= rank), default=math.inf)
    return f"{duration(low)} to {duration(high)}" if high < math.inf else f"over {duration(low)}"
