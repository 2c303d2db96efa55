"""One pod's metrics at a moment, and what it did between two such moments."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class Counters(NamedTuple):
    answered: float = 0
    rejected: float = 0
    refused: float = 0
    finished: float = 0
    broken: float = 0
    allowed_several: float = 0
    """Generations whose max_tokens was over one."""
    made_several: float = 0
    preemptions: float = 0
    prompt_tokens: float = 0
    cached_tokens: float = 0
    first_tokens: float = 0
    first_token_seconds: float = 0
    later_tokens: float = 0
    later_token_seconds: float = 0
    ended: float = 0
    ended_seconds: float = 0
    ended_tokens: float = 0


@dataclass(frozen=True)
class Reading:
    counters: Counters = field(default_factory=Counters)
    first_token_buckets: Mapping[float, float] = field(default_factory=dict)
    """Cumulative counts by finite upper bound."""
    running: float = 0
    waiting: float = 0
    cache_usage: float = 0
    started_at: float | None = None
    """When the server's process began."""


@dataclass(frozen=True)
class Interval:
    seconds: float
    done: Counters
    first_token_buckets: Mapping[float, float]
    waiting: float
    cache_usage: float
    held: float
    """The requests that the pod held at both ends, at most."""


def between(before: Reading, after: Reading, seconds: float) -> Interval | None:
    """None if the counters were reset meanwhile."""
    done = Counters(*(now - then for then, now in zip(before.counters, after.counters, strict=True)))
    buckets = {
        bound: count - before.first_token_buckets.get(bound, 0)
        for bound, count in after.first_token_buckets.items()
    }
    if seconds <= 0 or after.started_at != before.started_at or min([*done, *buckets.values()]) < 0:
        return None
    return Interval(
        seconds,
        done,
        buckets,
        waiting=(before.waiting + after.waiting) / 2,
        cache_usage=(before.cache_usage + after.cache_usage) / 2,
        held=min(reading.running + reading.waiting for reading in (before, after)),
    )
