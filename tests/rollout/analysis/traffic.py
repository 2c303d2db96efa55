"""Pods with evenly spread traffic, whose every figure a test can set."""

from dataclasses import dataclass, field
from itertools import cycle

from vllm_fleet.api.evidence import Evidence
from vllm_fleet.api.rollout import Analyze, Thresholds
from vllm_fleet.rollout.analysis import Counters, Observer, Reading, Schedule, Scrape, rule

BUCKETS = (0.04, 0.1, 0.25, 0.5, 1, 2.5, 5)
TOKENS = 100


@dataclass
class Pod:
    name: str
    rate: float = 4
    slowdown: float = 1
    queueing: float = 0
    refusing: float = 0
    breaking: float = 0
    streams: bool = True
    generates: bool = True
    synthetic_rate: float = 0
    hung: bool = False
    readable: bool = True
    restarts: int = 0
    gpu_model: str = "H100"
    buckets: tuple = BUCKETS
    swell: tuple = (0.6, 1, 1.4, 0.8, 1.2)
    totals: dict = field(default_factory=lambda: dict.fromkeys(Counters._fields, 0))

    def __post_init__(self):
        self._swell = cycle(self.swell)
        self._counts = dict.fromkeys(self.buckets, 0)

    def serve(self, seconds):
        clients, ours = self.rate * next(self._swell) * seconds, self.synthetic_rate * seconds
        count = 0 if self.hung else clients + ours
        tokens = TOKENS * self.generates
        # A step takes longer with each request in the batch, and the batch grows with the step.
        pace = 0.02 * self.slowdown
        step = pace / (1 - pace * 0.03 * tokens * count / seconds)
        first = 3 * step + self.queueing
        refused, broken = clients * self.refusing, clients * self.breaking
        unstreamed = 0 if self.streams else broken
        done = Counters(
            answered=count - refused - unstreamed,
            refused=refused + unstreamed,
            finished=count - refused - broken,
            broken=broken,
            prompt_tokens=50 * count,
            first_tokens=count,
            first_token_seconds=count * first,
            later_tokens=count * tokens,
            later_token_seconds=count * tokens * step,
            ended=count,
            ended_seconds=count * (first + tokens * step),
            ended_tokens=count * tokens,
        )
        for name, amount in done._asdict().items():
            self.totals[name] += amount
        for bound in self.buckets:
            self._counts[bound] += count * (first <= bound)

    def scrape(self, now, seconds):
        reading = Reading(
            Counters(**{name: x if "seconds" in name else round(x) for name, x in self.totals.items()}),
            {bound: round(count) for bound, count in self._counts.items()},
            running=bool(self.rate),
            waiting=self.queueing * self.rate,
        )
        ours = round(self.synthetic_rate * seconds)
        return Scrape(self.name, now, reading if self.readable else None, self.restarts, self.gpu_model, ours)


class Analysis:
    def __init__(self, old, new, duration="10m", **thresholds):
        self.old, self.new = old, new
        self.analyze, self.thresholds = Analyze(duration=duration), Thresholds(**thresholds)
        self.schedule = Schedule.of(self.analyze)
        self.now = 0
        self.restart_operator(Evidence())

    @property
    def evidence(self):
        return self.observer.evidence

    @property
    def ruling(self):
        return rule(self.evidence, self.analyze, self.thresholds)

    def check(self, name):
        return next(check for check in self.ruling.checks if check.name == name)

    def restart_operator(self, evidence):
        self.observer = Observer(evidence, self.schedule)
        self._scrape()

    def run(self, seconds):
        for _ in range(round(seconds / self.schedule.interval)):
            self.now += self.schedule.interval
            for pod in (*self.old, *self.new):
                pod.serve(self.schedule.interval)
            self._scrape()
        return self

    def finish(self):
        while self.ruling.result == "Running":
            assert self.now < 2 * self.schedule.overtime_end, "the analysis never ends"
            self.run(self.schedule.interval)
        return self

    def _scrape(self):
        sides = (
            [pod.scrape(self.now, self.schedule.interval) for pod in side] for side in (self.old, self.new)
        )
        self.observer.observe(*sides, self.now)


def analysis(old=None, new=None, **settings):
    return Analysis([Pod("old", **old or {})], [Pod("new", **new or {})], **settings)
