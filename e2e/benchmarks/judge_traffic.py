"""Clients for the simulated rollouts: when they come, and what they ask."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

_PREFIXES = range(50)
_POPULARITY = list(accumulate(1 / (rank + 1) for rank in _PREFIXES))
_DAY = 7200  # Seconds, so that one rollout meets both the night and the peak.
RARE_ADAPTER = "legal"


class Ask(NamedTuple):
    at: float
    client: str
    model: str
    streams: bool
    prefix: int
    prefix_tokens: int
    prompt_tokens: int
    """With the prefix."""
    answer_tokens: int
    bytes_a_token: float
    patience: float
    """The seconds of silence after which its client gives up."""
    luck: float
    """Decides whether a faulty build fails it, on any of its pods."""
    is_malformed: bool = False
    is_synthetic: bool = False


@dataclass(frozen=True)
class Shape:
    name: str
    rates: tuple[float, float]
    """The range of requests a second, for each replica. A pod is full at about 2.5."""
    bursts: bool = False
    daily: bool = False
    is_total: bool = False
    """The rate is that of the whole deployment."""


SHAPES = (
    Shape("smooth", (0.3, 1.2)),
    Shape("bursty", (0.2, 0.6), bursts=True),
    Shape("daily cycle", (0.3, 0.9), daily=True),
    Shape("nearly idle", (0.01, 0.3), is_total=True),
)


class Clients:
    def __init__(self, shape: Shape, replicas: int, rng: random.Random, *, behind_proxy: bool) -> None:
        self._shape, self._rng = shape, rng
        self._rate = rng.uniform(*shape.rates) * (1 if shape.is_total else replicas)
        self._callers = 1 if behind_proxy else rng.choice((3, 20, 500))
        self._streaming = rng.choice((1, 0.8, 0.8, 0.3))
        self._patience = rng.choice((20, 30, 60))
        self._phase = rng.uniform(0, 2 * math.pi)
        self._swell = self._burst_until = 0.0
        # In half of the rollouts, one client begins to send malformed requests at some point.
        self._malformed_from = rng.uniform(0, 3600) if rng.random() < 0.5 else math.inf

    def between(self, start: float, end: float) -> list[Ask]:
        rng, seconds = self._rng, end - start
        kept = math.exp(-seconds / 50)
        self._swell = kept * self._swell + rng.gauss(0, 0.18 * math.sqrt(1 - kept**2))
        rate = self._rate * math.exp(self._swell)
        times: list[float] = []
        if self._shape.daily:
            rate *= 1 + 0.9 * math.sin(self._phase + 2 * math.pi * start / _DAY)
        if self._shape.bursts:
            if rng.random() < seconds / 240:
                self._burst_until = start + rng.uniform(10, 60)
            rate *= 8 if start < self._burst_until else 1
            if rng.random() < seconds / 120:  # A batch job sends all of its requests at once.
                at = rng.uniform(start, end - seconds / 10)
                times += [
                    at + rng.random() * seconds / 50 for _ in range(round(self._rate * rng.uniform(5, 30)))
                ]
        asks = [self._ask(at) for at in (*times, *self._arrivals(start, end, rate))]
        if start >= self._malformed_from:
            client = "0" if self._callers == 1 else "careless"
            malformed = self._arrivals(start, end, self._rate / 8)
            asks += [self._ask(at)._replace(client=client, is_malformed=True) for at in malformed]
        return asks

    def _arrivals(self, at: float, end: float, rate: float) -> Iterator[float]:
        while (at := at + self._rng.expovariate(rate)) < end:
            yield at

    def _ask(self, at: float) -> Ask:
        rng = self._rng
        prefix = rng.choices(_PREFIXES, cum_weights=_POPULARITY)[0]
        shared = 200 + 20 * (prefix * 37 % 50)
        own = min(16_000, 1 + int(math.exp(rng.gauss(5.6, 1.1))))
        answer = min(4000, 2 + int(math.exp(rng.gauss(5, 1))))
        pick, streams = rng.random(), rng.random() < self._streaming
        model = "chat" if pick < 0.7 else "sql" if pick < 0.95 else RARE_ADAPTER
        patience = self._patience * (1 if streams else 2)
        client = str(int(rng.random() * self._callers))
        size = 3 + 2 * rng.random()
        return Ask(
            at, client, model, streams, prefix, shared, shared + own, answer, size, patience, rng.random()
        )


def synthetic(at: float, rng: random.Random) -> Ask:
    return Ask(at, "operator", "chat", True, -1, 0, rng.randint(12, 44), 8, 4, 120, 1, is_synthetic=True)
