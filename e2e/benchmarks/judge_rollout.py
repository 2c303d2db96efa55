"""One simulated rollout, observed and judged by the operator's own code."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from e2e.benchmarks.judge_pod import Build, Pod, Request
from vllm_fleet.api.checks import Result
from vllm_fleet.api.evidence import Evidence, Side
from vllm_fleet.api.rollout import Analyze, Thresholds
from vllm_fleet.rollout.analysis import Observer, Ruling, Schedule, Scrape, TopUp, rule
from vllm_fleet.rollout.analysis.moments import Moments

WITHIN = 500  # Requests to the new build, by which a bad one should be caught.

_ANALYZE, _THRESHOLDS = Analyze(), Thresholds()
_SCHEDULE = Schedule.of(_ANALYZE)
_GRAVITY = (Result.RUNNING, Result.PASS, Result.INCONCLUSIVE, Result.FAIL)
_PREFIXES = range(50)
_POPULARITY = list(accumulate(1 / (rank + 1) for rank in _PREFIXES))


@dataclass(frozen=True)
class Stage:
    old_pods: int
    new_pods: int
    weight: float


@dataclass(frozen=True)
class Scenario:
    name: str
    stages: tuple[Stage, ...]
    rates: tuple[float, float]
    """The range of clients' requests a second."""


# Named for a new pod's traffic over an old pod's. A pod is full at about 6 requests a second.
SCENARIOS = (
    Scenario("Service: 1x, 1x", (Stage(3, 1, 0.25), Stage(2, 2, 0.5)), (3, 12)),
    Scenario("Gateway: 0.4x, 2x", (Stage(4, 1, 0.1), Stage(4, 2, 0.5)), (3, 12)),
    Scenario("One replica: 0.1x, 1x", (Stage(1, 1, 0.1), Stage(1, 1, 0.5)), (1, 4)),
    Scenario("Crowded: 2x, 3x", (Stage(2, 1, 0.5), Stage(3, 1, 0.5)), (2, 7)),
    Scenario("Nearly idle", (Stage(2, 1, 0.1), Stage(2, 1, 0.5)), (0.01, 0.3)),
)


@dataclass
class Outcome:
    result: Result = Result.RUNNING
    message: str = ""
    requests: int = 0
    """What the new build had been sent by then, warm-up and synthetic requests included."""
    fixed_rule_failed_at: int | None = None
    """The same count when fixed thresholds would have failed it."""


class Rollout:
    def __init__(self, scenario: Scenario, build: Build, seed: int) -> None:
        self._scenario, self._build = scenario, build
        self._rng = random.Random(f"{scenario.name} {build} {seed}")
        self._rate = self._rng.uniform(*scenario.rates)
        self._background = self._rng.uniform(0.002, 0.005)
        self._now = self._swell = 0.0
        self._old: list[Pod] = []
        self._new: list[Pod] = []
        self._requests = 0
        self._outcome = Outcome()

    def run(self) -> Outcome:
        """To a Fail or to the end. A person promotes past an Inconclusive, but it stays the result."""
        for stage in self._scenario.stages:
            if not self._both_rules_are_done():
                self._analyze(stage)
        return self._outcome

    def _analyze(self, stage: Stage) -> None:
        self._old = self._scaled(self._old, stage.old_pods, Build(), cold=False)
        self._new = self._scaled(self._new, stage.new_pods, self._build, cold=True)
        observer, top_up = Observer(Evidence(), _SCHEDULE), TopUp(_ANALYZE)
        while not self._both_rules_are_done():
            observer.observe(self._scrape(self._old), self._scrape(self._new), self._now)
            if self._outcome.fixed_rule_failed_at is None and _breaks_fixed_thresholds(observer.evidence):
                self._outcome.fixed_rule_failed_at = self._requests
            ruling = rule(observer.evidence, _ANALYZE, _THRESHOLDS)
            self._note(ruling)
            if ruling.result in (Result.PASS, Result.INCONCLUSIVE):
                return
            if observer.evidence.observed_seconds >= _SCHEDULE.end and ruling.result is Result.FAIL:
                return
            self._serve(stage.weight, top_up.due(observer))

    def _note(self, ruling: Ruling) -> None:
        outcome = self._outcome
        if _GRAVITY.index(ruling.result) > _GRAVITY.index(outcome.result):
            outcome.result, outcome.message, outcome.requests = ruling.result, ruling.message, self._requests

    def _both_rules_are_done(self) -> bool:
        """Traffic goes on after a Fail, so that fixed thresholds get their full chance too."""
        fixed_rule_is_done = self._outcome.fixed_rule_failed_at is not None or self._requests > WITHIN
        return self._outcome.result is Result.FAIL and fixed_rule_is_done

    def _scaled(self, pods: list[Pod], count: int, build: Build, *, cold: bool) -> list[Pod]:
        more = range(count - len(pods))
        return pods[:count] + [Pod(build, self._background, self._rng, self._now, cold=cold) for _ in more]

    def _scrape(self, pods: Sequence[Pod]) -> list[Scrape]:
        return [
            Scrape(str(index), self._now, pod.read(), 0, None, *pod.collect_synthetic())
            for index, pod in enumerate(pods)
        ]

    def _serve(self, weight: float, synthetic: int) -> None:
        rng, end = self._rng, self._now + _SCHEDULE.interval
        ours = [
            Request(rng.uniform(self._now, end), -1, 0, rng.randint(12, 44), 8, synthetic=True)
            for _ in range(synthetic)
        ]
        for request in sorted([*self._clients(end), *ours]):
            if request.synthetic:
                index = rng.randrange(min(len(self._old), len(self._new)))
                self._old[index].receive(request)
                self._new[index].receive(request)
                self._requests += 1
            else:
                to_new = rng.random() < weight
                self._requests += to_new
                rng.choice(self._new if to_new else self._old).receive(request)
        for pod in (*self._old, *self._new):
            pod.run_until(end)
        self._now = end

    def _clients(self, end: float) -> Iterator[Request]:
        rng, at = self._rng, self._now
        self._swell = 0.9 * self._swell + rng.gauss(0, 0.08)
        while (at := at + rng.expovariate(self._rate * math.exp(self._swell))) < end:
            prefix = rng.choices(_PREFIXES, cum_weights=_POPULARITY)[0]
            shared = 200 + 20 * (prefix * 37 % 50)
            own = min(16_000, 1 + int(rng.lognormvariate(5.6, 1.1)))
            yield Request(at, prefix, shared, shared + own, min(4000, 2 + int(rng.lognormvariate(5, 1))))


def _breaks_fixed_thresholds(evidence: Evidence) -> bool:
    """The usual rule: once a minute after warm-up, the same limits on plain rates and means."""
    if evidence.observed_seconds <= _SCHEDULE.warmup or round(evidence.observed_seconds) % 60:
        return False
    requests = evidence.target.requests
    replies = requests.answered + requests.refused
    if replies - requests.finished > _THRESHOLDS.max_error_rate * replies:
        return True
    pairs = zip(_means(evidence.stable), _means(evidence.target), strict=True)
    limit = 1 + _THRESHOLDS.max_latency_increase
    return any(old and new and new.seconds > limit * old.seconds for old, new in pairs)


def _means(side: Side) -> tuple[Moments | None, Moments | None]:
    return Moments.of(side.first_token), Moments.of(side.inter_token)
