"""Weighted means and covariances of latency samples, in constant space."""

from collections.abc import Iterable
from itertools import combinations_with_replacement
from typing import NamedTuple, Self

from vllm_fleet.api.evidence import Latency

_PAIRS = tuple(combinations_with_replacement(range(4), 2))


class Sample(NamedTuple):
    weight: float
    """How many tokens or requests the mean is of."""
    load: float
    """The size of the batch."""
    work: float
    """The tokens that had to be computed."""
    seconds: float


def add_samples(latency: Latency, samples: Iterable[Sample]) -> Latency:
    count, sums = latency.samples, latency.sums
    for weight, *values in samples:
        terms = (1, *values)
        known = zip(sums or [0.0] * len(_PAIRS), _PAIRS, strict=True)
        sums = [total + weight * terms[row] * terms[column] for total, (row, column) in known]
        count += 1
    return Latency(samples=count, sums=sums)


class Moments(NamedTuple):
    """Means, and the weighted sums of products of deviations from them."""

    samples: int
    weight: float
    load: float
    work: float
    seconds: float
    load_load: float
    load_work: float
    load_seconds: float
    work_work: float
    work_seconds: float
    seconds_seconds: float

    @classmethod
    def of(cls, latency: Latency) -> Self | None:
        if len(latency.sums) != len(_PAIRS) or min(latency.sums[0], latency.sums[3]) <= 0:
            return None
        weight = latency.sums[0]
        means = [total / weight for total in latency.sums[:4]]
        products = zip(latency.sums[4:], _PAIRS[4:], strict=True)
        centred = [total - weight * means[row] * means[column] for total, (row, column) in products]
        return cls(latency.samples, weight, *means[1:], *centred)

    def scaled(self, factor: float) -> Self:
        """The same samples, each with its weight multiplied."""
        products = (product * factor for product in self[5:])
        return type(self)(self.samples, self.weight * factor, self.load, self.work, self.seconds, *products)
