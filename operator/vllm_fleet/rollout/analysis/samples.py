"""Latencies, each with the load that it met and the work that it took.

Work is in steps of the engine. The constants only have to be roughly right: they shape the classes and the
scales of a regression, which both builds share.
"""

import math

from vllm_fleet.rollout.analysis.matching import Sample

BYTES_A_TOKEN = 4
BYTES_A_STEP = 1000  # A prefill of this size takes about as long as generating one token.
BATCH_A_STEP = 16  # A batch of this size adds about as much to a step as an empty one costs.
_SYNTHETIC = -1


def first_token(seconds: float, others: float, waiting: int, fresh_bytes: float, *, ours: bool) -> Sample:
    """For each place in the queue, since a burst makes any build's requests wait for those ahead."""
    work = 1 + fresh_bytes / BYTES_A_STEP
    return _sample(_SYNTHETIC if ours else _size_class(work), others, work, seconds / (1 + waiting))


def inter_token(seconds: float, tokens: float, batch: float, prefilled_bytes: float, *, ours: bool) -> Sample:
    work = 1 + prefilled_bytes / BYTES_A_STEP / tokens
    return _sample(_SYNTHETIC if ours else 0, batch, work, seconds / tokens)


def end_to_end(seconds: float, tokens: float, batch: float, fresh_bytes: float, *, ours: bool) -> Sample:
    work = 1 + tokens + fresh_bytes / BYTES_A_STEP
    return _sample(_SYNTHETIC if ours else 0, batch, work, seconds)


def is_overload(waiting: float, others: float, old_largest_batch: float) -> bool:
    """A queue says nothing about a build, unless the old one has run twice as many requests at once."""
    return waiting >= 2 and 2 * others > old_largest_batch


def _size_class(work: float) -> int:
    return min(2, int(math.log(work, 3)))


def _sample(size_class: int, others: float, work: float, seconds: float) -> Sample:
    load_class = min(8, int(math.log2(1 + others / 2)))
    load = math.log1p(others / BATCH_A_STEP)
    return Sample(size_class, load_class, load, math.log(work), math.log(max(seconds, 1e-6)))
