"""Pods with evenly spread traffic, whose every figure a test can set. They keep a request log and metrics."""

from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import cycle

import pytest

from vllm_fleet.api.evidence import Evidence
from vllm_fleet.api.rollout import Analyze, Thresholds
from vllm_fleet.rollout.analysis import (
    AnalysisMode,
    Counters,
    Observer,
    Reading,
    Schedule,
    Scrape,
    Stage,
    evaluate,
)
from vllm_fleet.rollout.analysis.request_log import Page, Reply, Request

BUCKETS = (0.04, 0.1, 0.25, 0.5, 1, 2.5, 5)
TOKENS = 100
BOTH_SOURCES = pytest.mark.parametrize("log", [True, False], ids=["log", "metrics"])
CHAT = "/v1/chat/completions"
GOOD = Reply(outcome="ok", status=200, seconds=2, first_token=0.06, tokens=TOKENS, text_bytes=400)


def reply(outcome, **more):
    if outcome == "ok":
        return GOOD.model_copy(update=more)
    status = {"rejected": 400, "unauthorized": 401, "error": 500}.get(outcome, 200)
    return Reply(**{"outcome": outcome, "status": status} | more)


@dataclass
class Pod:
    name: str
    rate: float = 2
    slowdown: float = 1
    queueing: float = 0
    failing: float = 0
    """The share of clients' requests that end as `outcome`."""
    outcome: str = "error"
    streams: bool = True
    generates: bool = True
    synthetic_rate: float = 0
    hung: bool = False
    readable: bool = True
    ready: bool = True
    serving: bool = True
    restarts: int = 0
    gpu_model: str = "H100"
    node: str | None = None
    predates_rollout: bool = False
    has_log: bool = True
    buckets: tuple = BUCKETS
    swell: tuple = (0.6, 1, 1.4, 0.8, 1.2)
    log: list = field(default_factory=list)
    open: list = field(default_factory=list)
    now: float = 0

    def __post_init__(self):
        self._swell = cycle(self.swell)
        self._owed, self._totals, self._buckets = Counter(), Counter(), Counter()
        self._ours = self._number = 0

    def record(self, reply=GOOD, count=1, **request):
        """Requests that have just ended, for the log alone."""
        features = ("stream",) if self.streams and self.generates else ()
        known = {
            "route": CHAT,
            "model": "chat",
            "features": features,
            "started_at": max(0, self.now - reply.seconds),
        }
        for _ in range(count):
            self._number += 1
            self.log.append(Request(number=self._number, reply=reply, **known | request))

    def hold(self, count=1, **request):
        """Requests that stay open and silent from now on."""
        known = {"route": CHAT, "model": "chat", "features": ("stream",), "started_at": self.now}
        self.open += [Request(reply=Reply(outcome="open"), **known | request)] * count

    def serve(self, seconds, copy_to=None):
        if self.hung and not self.open:
            self.hold(3)
        self.now += seconds
        if self.hung:
            return
        rate = self.rate * next(self._swell)
        good = self.answer(rate + self.synthetic_rate)
        for _ in range(self._due("clients", rate * seconds)):
            self._count(served := self.fail_or(good))
            copied = copy_to.fail_or(copy_to.answer(rate)) if copy_to else None
            self.record(served, other=copied)
            if copy_to:
                copy_to.record(copied, source="copy")
        for _ in range(self._due("ours", self.synthetic_rate * seconds)):
            self._count(good)
            self._ours += 1
            self.record(good, source="operator")

    def answer(self, rate):
        # A step takes longer with each request in the batch, and the batch grows with the step.
        pace, tokens = 0.02 * self.slowdown, TOKENS * self.generates
        step = pace / (1 - pace * 0.03 * tokens * rate)
        first, batch = 3 * step + self.queueing, rate * tokens * step
        figures = {"seconds": first + max(0, tokens - 1) * step, "tokens": tokens, "batch": batch}
        self._first = first
        return reply(
            "ok",
            first_token=first if self.streams and tokens else None,
            open_at_start=round(batch),
            **figures,
        )

    def fail_or(self, good):
        return reply(self.outcome) if self._due("failures", self.failing) else good

    def _due(self, what, amount):
        due, self._owed[what] = divmod(self._owed[what] + amount + 1e-9, 1)
        return int(due)

    def _count(self, served):
        status = served.status if self.streams or served.outcome != "cut" else 500
        self._totals[{200: "answered", 500: "refused"}.get(status, "rejected")] += 1
        self._totals["broken"] += served.outcome == "cut"
        if served.outcome == "ok":
            self._totals.update(finished=1, prompt_tokens=50, ended=1, ended_seconds=served.seconds)
            self._totals.update(first_tokens=1, first_token_seconds=self._first, ended_tokens=served.tokens)
            self._totals.update(
                later_tokens=max(0, served.tokens - 1), later_token_seconds=served.seconds - self._first
            )
            self._buckets.update(bound for bound in self.buckets if self._first <= bound)

    def scrape(self, now, after, *, log):
        facts = {name: getattr(self, name) for name in ("restarts", "gpu_model", "node", "ready", "serving")}
        log = log and self.has_log
        scrape = Scrape(self.name, now, has_request_log=log, predates_rollout=self.predates_rollout, **facts)
        if not self.readable:
            return replace(scrape, problem=f"{self.name} cannot be reached")
        reading = Reading(
            Counters(**self._totals),
            {bound: self._buckets[bound] for bound in self.buckets},
            running=bool(self.rate) + len(self.open),
            waiting=self.queueing * self.rate,
        )
        held = [
            each.model_copy(update={"reply": Reply(outcome="open", seconds=age, silent=age)})
            for each in self.open
            for age in [self.now - each.started_at]
        ]
        requests = [each for each in self.log[-max(1, self._number - after) :] if each.number > after]
        page = Page(format=1, log=self.name, now=self.now, last=self._number, requests=requests, open=held)
        ours, self._ours = self._ours, 0
        return replace(scrape, reading=reading, page=page if log else None, synthetic=ours)


def stage(mode=AnalysisMode.ANALYZE, duration="10m", thresholds=None, **more):
    return Stage(mode, Analyze(duration=duration), Thresholds(**thresholds or {}), **more)


class Analysis:
    def __init__(self, old, new, stage, evidence=None, *, log=True):
        self.old, self.new, self.log = old, new, log
        self.now = 0
        self.begin(stage, evidence or Evidence())

    @property
    def evidence(self):
        return self.observer.evidence

    @property
    def verdict(self):
        return evaluate(self.evidence, self.stage)

    def check(self, name):
        return next(check for check in self.verdict.checks if check.name == name)

    def begin(self, stage, evidence):
        """As a new operator does, with the evidence from status."""
        self.stage, self.schedule = stage, Schedule.of(stage.options)
        self.observer = Observer(Evidence.model_validate(evidence.manifest()), stage)
        return self.scrape()

    def serve(self, seconds):
        self.now += seconds
        canary = self.new[0] if self.stage.mode is AnalysisMode.SHADOW and self.log else None
        for pod in self.new:
            pod.serve(seconds)
        for pod in self.old:
            pod.serve(seconds, canary)
        return self

    def run(self, seconds):
        for _ in range(round(seconds / self.schedule.interval)):
            self.serve(self.schedule.interval).scrape()
        return self

    def finish(self):
        """Until there is a verdict, or outside a step for one duration."""
        end = self.now + (2 * self.schedule.wait_end if self.stage.mode.is_timed else self.schedule.duration)
        while self.verdict.result == "Running" and self.now < end:
            self.run(self.schedule.interval)
        return self

    def scrape(self):
        old = [] if self.stage.mode is AnalysisMode.PROMOTED else self.old
        sides = (
            [pod.scrape(self.now, self.observer.place(pod.name)[1], log=self.log) for pod in side]
            for side in (old, self.new)
        )
        self.observer.observe(*sides, self.now)
        return self


def analysis(old=None, new=None, *, log=True, **settings):
    """One pod a side. In a shadow step the new one gets only copies."""
    at = stage(**settings)
    idle = {"rate": 0, "serving": False} if at.mode is AnalysisMode.SHADOW else {}
    return Analysis([Pod("old", **old or {})], [Pod("new", **idle | (new or {}))], at, log=log)


def repeat(run, times, *actions):
    """Takes the actions before each of so many reads."""
    for _ in range(times):
        for action in actions:
            action()
        run.run(run.schedule.interval)
    return run
