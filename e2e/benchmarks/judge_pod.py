"""A model of one vLLM pod with its request log and its metrics, fast enough for thousands of rollouts.

It holds much that the analysis does not know: a step costs more with longer contexts and with adapters, and
turns compute-bound in large batches; attention makes prefill quadratic; a full KV cache queues; the log's
idea of the prefix cache is at times wrong; and a pod's speed drifts.
"""

import heapq
import math
import random
from collections import Counter, deque
from dataclasses import dataclass, field

from e2e.benchmarks.judge_traffic import Ask

_KV_TOKENS = 60_000
_MAX_BATCH = 64
_POD_TO_POD = 0.04
_DRIFT = 0.02
_COLD_SECONDS = 20
_DRAFTED = 4


@dataclass(frozen=True)
class Build:
    slowdown: float = 1
    speculates: bool = False
    fault: str = ""
    """What becomes of the clients' requests that it fails: error, rejected, cut, empty or hang."""
    share: float = 0
    model: str = ""
    """The only one that it fails, if any."""


@dataclass(slots=True, eq=False)
class Job:
    ask: Ask
    pod: "Pod"
    at: float
    is_copy: bool
    open_at_start: int
    waiting_at_start: int
    outcome: str = "open"
    fault: str = ""
    status: int = 0
    first_at: float | None = None
    ended_at: float = 0
    fresh_tokens: int = 0
    queue_seconds: float = 0
    steps: float = 0
    batch: float = 0
    prefilled_tokens: float = 0
    recent_tokens: float = 0
    copy: "Job | None" = None
    was_not_copied: bool = False
    marks: tuple[float, float, float] = field(default=(0, 0, 0))

    @property
    def is_over(self) -> bool:
        return self.outcome != "open" and (self.copy is None or self.copy.outcome != "open")


class Pod:
    def __init__(self, name: str, build: Build, background: float, rng: random.Random, now: float) -> None:
        self.name, self.build, self.now = name, build, now
        self.node_slowdown, self.node_errors = 1.0, 0.0
        self.serving = False
        self.jobs: list[Job] = []
        """Those that are not in the log yet."""
        self.totals: Counter[str] = Counter()
        self.harmed = 0
        self._background, self._rng = background, rng
        self._own_pace, self._drift, self._pace = rng.lognormvariate(0, _POD_TO_POD), 0.0, 1.0
        self._cold_until: float | None = None
        self._prefixes: set[int] = set()
        self._steps = self._batch_seconds = self._prefilled = self._recent = self._recent_at = 0.0
        self._context = self._adapters = self._streams_waiting = self._order = 0
        self._waiting: deque[Job] = deque()
        self._running: list[tuple[float, int, Job]] = []
        self._hung: list[Job] = []

    @property
    def load(self) -> int:
        return len(self._waiting) + len(self._running) + len(self._hung)

    @property
    def gauges(self) -> tuple[int, int, float]:
        return len(self._running) + len(self._hung), len(self._waiting), self._context / _KV_TOKENS

    def drift(self, seconds: float) -> None:
        kept = math.exp(-seconds / 100)
        self._drift = kept * self._drift + self._rng.gauss(0, _DRIFT * math.sqrt(1 - kept**2))
        is_cold = self._cold_until is None or self.now < self._cold_until
        self._pace = self.build.slowdown * self.node_slowdown * self._own_pace * math.exp(self._drift)
        self._pace *= 1.5 if is_cold else 1

    def receive(self, ask: Ask, at: float, *, is_copy: bool = False) -> Job:
        self.run_until(at)
        self._cold_until = self._cold_until or at + _COLD_SECONDS
        job = Job(ask, self, at, is_copy, self.load, self._streams_waiting)
        job.recent_tokens = self._recent * math.exp(min(0, self._recent_at - at))
        fresh = ask.prompt_tokens - (ask.prefix in self._prefixes) * ask.prefix_tokens
        self._recent, self._recent_at = job.recent_tokens + fresh, at
        self.jobs.append(job)
        build = self.build
        if ask.luck < build.share and build.model in ("", ask.model):
            job.fault = build.fault
        elif self._rng.random() < self._background + self.node_errors:
            job.fault = self._rng.choice(("error", "cut"))
        is_faulty = job.fault == build.fault != "" and ask.luck < build.share
        if not (is_copy or ask.is_synthetic or ask.is_malformed):
            self.harmed += is_faulty or build.slowdown > 1
        if ask.is_malformed or job.fault in ("rejected", "error"):
            outcome = "rejected" if ask.is_malformed else job.fault
            self._end(job, outcome, 400 if outcome == "rejected" else 500, at + 0.004)
        else:
            self._streams_waiting += ask.streams
            (self._hung if job.fault == "hang" else self._waiting).append(job)
        return job

    def run_until(self, end: float) -> None:
        while self.now < end:
            batch = len(self._running)
            step = 0.022 + 0.00025 * batch + 2.4e-7 * self._context + (0.001 if self._adapters else 0)
            if self.build.speculates:
                step = max(1.25 * step, 0.0021 * batch)
            step = self._pace * max(step, 0.001 * batch)
            if self._waiting and self._waiting[0].at + self._waiting[0].ask.patience < self.now:
                self._abandon(self._waiting.popleft())
            elif self._has_room():
                self._prefill(self._waiting.popleft(), step)
            elif batch:
                self._decode(end, step)
            else:
                self.now = end
        while self._hung and (job := min(self._hung, key=_deadline)) and _deadline(job) < self.now:
            self._hung.remove(job)
            self._abandon(job)

    def _has_room(self) -> bool:
        if not self._waiting or len(self._running) >= _MAX_BATCH:
            return False
        return self._context + _footprint(self._waiting[0].ask) <= _KV_TOKENS

    def _prefill(self, job: Job, step: float) -> None:
        ask, rng, totals = job.ask, self._rng, self.totals
        job.queue_seconds = max(0, self.now - job.at)
        is_known = ask.prefix in self._prefixes
        self._prefixes.add(ask.prefix)
        job.fresh_tokens = ask.prompt_tokens - is_known * ask.prefix_tokens
        computed = ask.prompt_tokens if rng.random() < 0.05 else job.fresh_tokens  # It was evicted.
        seconds = self._pace * computed * (1.2e-4 + 4e-9 * ask.prompt_tokens)
        self.now += seconds
        self._pass(seconds)  # Everybody else waits.
        self._prefilled += job.fresh_tokens
        rest_of_step = rng.random() * step if self._running else 0
        job.first_at = self.now + rest_of_step + step + rng.expovariate(250)
        job.marks = self.now, self._batch_seconds, self._prefilled
        totals["first_tokens"] += 1
        totals["first_token_seconds"] += job.first_at - job.at  # type: ignore[assignment]
        totals["prompt_tokens"] += ask.prompt_tokens
        totals["cached_tokens"] += ask.prompt_tokens - computed
        self._context += _footprint(ask)
        self._adapters += ask.model != "chat"
        self._streams_waiting -= ask.streams
        job.steps = (ask.answer_tokens - 1) * (0.3 if job.fault else 1)
        if self.build.speculates:
            job.steps = math.ceil(job.steps / (1 + _DRAFTED * rng.uniform(0.3, 0.7)))
        self._order += 1
        heapq.heappush(self._running, (self._steps + job.steps, self._order, job))

    def _decode(self, until: float, step: float) -> None:
        to_finish, to_limit = max(0, self._running[0][0] - self._steps), (until - self.now) / step
        steps = min(to_finish, to_limit)
        self._steps += steps
        self.totals["steps"] += steps * len(self._running)  # type: ignore[assignment]
        self._pass(steps * step)
        if to_finish <= to_limit:
            self.now += steps * step
            self._finish(heapq.heappop(self._running)[2])
        else:
            self.now = until

    def _pass(self, seconds: float) -> None:
        self._batch_seconds += seconds * len(self._running)
        self.totals["later_token_seconds"] = self._batch_seconds  # type: ignore[assignment]

    def _finish(self, job: Job) -> None:
        ask, (began, batch_seconds, prefilled) = job.ask, job.marks
        assert job.first_at
        self._context -= _footprint(ask)
        self._adapters -= ask.model != "chat"
        seconds = max(self.now - began, 1e-6)
        job.batch = max(0, (self._batch_seconds - batch_seconds) / seconds - 1)
        job.prefilled_tokens = self._prefilled - prefilled
        ended_at = job.first_at + seconds
        if not ask.streams and ended_at > _deadline(job):
            self._end(job, "abandoned", 0, _deadline(job))
            return
        self.totals.update(ended=1, ended_tokens=ask.answer_tokens)
        self.totals.update(allowed_several=1, made_several=job.fault != "empty")
        self.totals["ended_seconds"] += ended_at - job.at  # type: ignore[assignment]
        self.totals["broken" if job.fault == "cut" else "finished"] += 1
        self._end(job, job.fault or "ok", 500 if job.fault == "cut" and not ask.streams else 200, ended_at)

    def _abandon(self, job: Job) -> None:
        self._streams_waiting -= job.ask.streams
        self._end(job, "abandoned", 200 if job.ask.streams else 0, _deadline(job))

    def _end(self, job: Job, outcome: str, status: int, at: float) -> None:
        job.outcome, job.status, job.ended_at = outcome, status, at
        self.totals[{400: "rejected", 500: "refused"}.get(status, "answered")] += 1
        if job.ask.is_synthetic:
            self.totals.update(synthetic=1, synthetic_failed=outcome != "ok")

    def later_tokens(self) -> float:
        """Speculation yields several in a step."""
        return self.totals["steps"] * (1 + _DRAFTED * 0.47 if self.build.speculates else 1)


def _deadline(job: Job) -> float:
    return job.at + job.ask.patience


def _footprint(ask: Ask) -> int:
    return ask.prompt_tokens + ask.answer_tokens // 2
