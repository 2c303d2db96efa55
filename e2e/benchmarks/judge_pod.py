"""A model of one vLLM pod, fast enough for thousands of rollouts.

It holds much that the judge does not know: a step costs more with longer contexts and turns compute-bound
in large batches, attention makes prefill quadratic, a full KV cache queues, and a pod's speed drifts.
"""

import heapq
import math
import random
from bisect import bisect_left
from collections import Counter, deque
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from vllm_fleet.rollout.analysis import Counters, Reading

_BUCKETS = (
    0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75,
    1, 2.5, 5, 7.5, 10, 20, 40, 80, 160, 640, 2560,
)  # fmt: skip
_KV_TOKENS = 120_000
_MAX_BATCH = 128
_POD_TO_POD = 0.04
_DRIFT = 0.02
_COLD_SECONDS = 20


@dataclass(frozen=True)
class Build:
    slowdown: float = 1
    error_rate: float = 0
    """On top of the background."""
    client_error_rate: float = 0
    """Further errors, which synthetic requests never trigger."""


class Request(NamedTuple):
    arrived_at: float
    prefix: int
    prefix_tokens: int
    prompt_tokens: int
    """With the prefix."""
    answer_tokens: int
    synthetic: bool = False


class Pod:
    def __init__(
        self, build: Build, background: float, rng: random.Random, now: float, *, cold: bool
    ) -> None:
        self._build, self._background, self._rng = build, background, rng
        self._pace = build.slowdown * rng.lognormvariate(0, _POD_TO_POD)
        self._drift = 0.0
        self._cold_until = now + _COLD_SECONDS if cold else -math.inf
        self._prefixes: set[int] | None = set() if cold else None  # None has them all.
        self._now, self._steps, self._context = now, 0.0, 0
        self._waiting: deque[Request] = deque()
        self._running: list[tuple[float, Request]] = []
        self._totals = dict.fromkeys(Counters._fields, 0.0)
        self._buckets = [0] * (len(_BUCKETS) + 1)
        self._ours: Counter[str] = Counter()

    def receive(self, request: Request) -> None:
        self._waiting.append(request)

    def run_until(self, end: float) -> None:
        self._drift = 0.95 * self._drift + self._rng.gauss(0, _DRIFT * math.sqrt(1 - 0.95**2))
        pace = self._pace * math.exp(self._drift) * (1.5 if self._now < self._cold_until else 1)
        while self._now < end:
            batch = len(self._running)
            step = pace * max(0.012 + 0.00012 * batch + 1.2e-7 * self._context, 0.0005 * batch)
            next_at = self._waiting[0].arrived_at if self._has_room() else math.inf
            if next_at <= self._now:
                self._prefill(self._waiting.popleft(), step, pace)
            elif batch:
                self._decode(min(next_at, end), step)
            else:
                self._now = min(next_at, end)

    def read(self) -> Reading:
        return Reading(
            Counters(**self._totals)._replace(later_tokens=int(self._totals["later_tokens"])),
            dict(zip(_BUCKETS, accumulate(self._buckets), strict=False)),
            running=len(self._running),
            waiting=sum(request.arrived_at < self._now - 0.02 for request in self._waiting),
            cache_usage=self._context / _KV_TOKENS,
        )

    def collect_synthetic(self) -> tuple[int, int]:
        return self._ours.pop("answered", 0), self._ours.pop("failed", 0)

    def _has_room(self) -> bool:
        if not self._waiting or len(self._running) >= _MAX_BATCH:
            return False
        return self._context + _footprint(self._waiting[0]) <= _KV_TOKENS

    def _prefill(self, request: Request, step: float, pace: float) -> None:
        cached = request.prefix_tokens if self._prefixes is None or request.prefix in self._prefixes else 0
        if self._prefixes is not None:
            self._prefixes.add(request.prefix)
        seconds = pace * (request.prompt_tokens - cached) * (6e-5 + 2e-9 * request.prompt_tokens)
        self._now += seconds
        totals = self._totals
        totals["later_token_seconds"] += seconds * len(self._running)  # Everybody else waits.
        rest_of_step = self._rng.random() * step if self._running else 0
        first_token = self._now - request.arrived_at + rest_of_step + step + self._rng.expovariate(250)
        self._buckets[bisect_left(_BUCKETS, first_token)] += 1
        totals["first_tokens"] += 1
        totals["first_token_seconds"] += first_token
        totals["prompt_tokens"] += request.prompt_tokens
        totals["cached_tokens"] += cached
        self._context += _footprint(request)
        heapq.heappush(self._running, (self._steps + request.answer_tokens - 1, request))

    def _decode(self, until: float, step: float) -> None:
        to_finish, to_limit = max(0, self._running[0][0] - self._steps), (until - self._now) / step
        steps = min(to_finish, to_limit)
        self._steps += steps
        self._totals["later_tokens"] += steps * len(self._running)
        self._totals["later_token_seconds"] += steps * step * len(self._running)
        if to_finish <= to_limit:
            self._now += steps * step
            self._finish(heapq.heappop(self._running)[1])
        else:
            self._now = until

    def _finish(self, request: Request) -> None:
        self._context -= _footprint(request)
        totals = self._totals
        totals["ended"] += 1
        totals["ended_seconds"] += self._now - request.arrived_at
        totals["ended_tokens"] += request.answer_tokens
        chance = self._build.error_rate + (0 if request.synthetic else self._build.client_error_rate)
        failed = self._rng.random() < self._background + chance
        # In the server, in the engine, or in the engine in mid-stream.
        ways = (("refused",), ("refused", "broken"), ("answered", "broken"))
        for counter in self._rng.choice(ways) if failed else ("answered", "finished"):
            totals[counter] += 1
        if request.synthetic:
            self._ours.update(answered=1, failed=failed)


def _footprint(request: Request) -> int:
    return request.prompt_tokens + request.answer_tokens // 2
