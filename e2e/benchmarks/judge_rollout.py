"""One simulated rollout through the default steps, observed and judged by the operator's own code."""

import math
import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from e2e.benchmarks.judge_cluster import Cluster, Scenario
from e2e.benchmarks.judge_pod import Build, Job, Pod
from vllm_fleet.api import rollout as api
from vllm_fleet.api.base import seconds
from vllm_fleet.api.checks import Result
from vllm_fleet.api.evidence import Evidence
from vllm_fleet.rollout import analysis
from vllm_fleet.rollout.analysis import (
    AnalysisMode,
    AnalysisResult,
    Counters,
    Reading,
    Schedule,
    Scrape,
    Stage,
)
from vllm_fleet.rollout.analysis.reporting import Reporting
from vllm_fleet.rollout.analysis.request_log import Page

_HISTORY_SECONDS = 300


@dataclass(frozen=True)
class Case:
    name: str
    build: Build = field(default_factory=Build)
    is_good: bool = False
    on_noisy_node: bool = False
    """Its first pod is on a node that is 60 % slower, or fails one request in ten."""
    once_promoted: bool = False
    """The fault begins ten minutes after the promotion."""


@dataclass(frozen=True)
class Ending:
    result: Result
    """Pass if it was promoted and stayed, Fail if it was rolled back, and Inconclusive if it paused."""
    message: str
    harmed: int
    """Clients' requests that the build's fault failed or slowed."""
    was_promoted: bool
    minutes: float


class Rollout:
    def __init__(
        self,
        scenario: Scenario,
        case: Case,
        seed: int,
        *,
        shadow: bool = True,
        old_log: bool = True,
        new_log: bool = True,
    ) -> None:
        rng = random.Random(f"{scenario.name} {case.name} {seed}")
        self._case, self._old_log, self._new_log = case, old_log, new_log
        self._steps = [step for step in api.DEFAULT_STEPS if shadow or not step.shadow]
        self._cluster = Cluster(scenario, Build() if case.once_promoted else case.build, rng)
        self._numbers: Counter[str] = Counter()
        self._may_move, self._was_promoted = True, False
        self.evidence = Evidence()
        self._cluster.run(_HISTORY_SECONDS / 2)
        self._cluster.run(_HISTORY_SECONDS / 2)
        self._cluster.add_canary()
        if case.on_noisy_node:
            canary = self._cluster.new[0]
            canary.node_slowdown, canary.node_errors = rng.choice(((1.6, 0), (1, 0.1)))

    def run(self) -> Ending:
        verdict = self._take_steps()
        at_last = Result.INCONCLUSIVE if verdict.doubt else Result.PASS
        result = at_last if verdict.result is Result.RUNNING else verdict.result
        minutes = (self._cluster.now - _HISTORY_SECONDS) / 60
        return Ending(
            result, verdict.doubt or verdict.message, self._cluster.harmed, self._was_promoted, minutes
        )

    def _take_steps(self) -> AnalysisResult:
        """Like the operator, it tries another node once if a failure names one."""
        for stage, limit in self._stages():
            verdict = self._observe(stage, limit)
            nodes = {check.node for check in verdict.checks if check.result is Result.FAIL}
            if self._may_move and len(nodes) == 1 and (node := nodes.pop()):
                self._may_move, others_carry_on = False, sum(pod.serving for pod in self._cluster.new) > 1
                self._cluster.replace(node)
                self.evidence = analysis.without_target(self.evidence)
                if not others_carry_on:
                    self._cluster.shift(0)
                    return self._take_steps()
                verdict = self._observe(stage, limit)
            if verdict.result is not Result.PASS:
                break
        return verdict

    def _stages(self) -> Iterator[tuple[Stage, float]]:
        """Moves the traffic for each, and says how long it may last."""
        may_copy = False
        for step in self._steps:
            if step.weight:
                self._cluster.shift(step.weight / 100)
            if not (options := api.Analyze(duration=step.shadow.duration) if step.shadow else step.analyze):
                continue
            may_copy |= bool(step.shadow)
            mode, is_last = (
                AnalysisMode.SHADOW if step.shadow else AnalysisMode.ANALYZE,
                step is self._steps[-1],
            )
            stage = Stage(
                mode,
                options,
                api.Thresholds(),
                is_last=is_last,
                verified=True,
                by_gateway=self._cluster.by_gateway,
                may_copy=may_copy,
            )
            yield stage, math.inf
            self.evidence = analysis.next_step(self.evidence)
        self._cluster.shift(1)
        self._was_promoted = True
        self.evidence = analysis.after_promotion(self.evidence)
        yield replace(stage, mode=AnalysisMode.PROMOTED), seconds(api.Rollout().keep_previous)

    def _observe(self, stage: Stage, limit: float) -> AnalysisResult:
        """The loop of `checks.monitor`, on the simulation's clock."""
        cluster, schedule, began = self._cluster, Schedule.of(stage.options), self._cluster.now
        observer, top_up, reporting = (
            analysis.Observer(self.evidence, stage),
            analysis.SyntheticRates(stage),
            Reporting(self.evidence, stage),
        )
        if stage.may_copy and self._old_log and self._new_log:
            cluster.copy = "all" if stage.mode is AnalysisMode.SHADOW else "failures"
        while True:
            old = [self._scrape(pod, has_log=self._old_log) for pod in cluster.old]
            new = [self._scrape(pod, has_log=self._new_log) for pod in cluster.new]
            observer.observe([] if stage.mode is AnalysisMode.PROMOTED else old, new, cluster.now)
            self.evidence = observer.evidence
            if (
                reporting.due(observer.observation, cluster.now, schedule.interval)
                and reporting.verdict.result is not Result.RUNNING
            ):
                return reporting.verdict
            if cluster.now - began >= limit:
                return reporting.verdict
            if (
                self._case.once_promoted
                and stage.mode is AnalysisMode.PROMOTED
                and cluster.now - began >= 600
            ):
                for pod in cluster.new:
                    pod.build = self._case.build
            cluster.run(schedule.next_scrape_in(self.evidence.observed_seconds), top_up.due(observer))

    def _scrape(self, pod: Pod, *, has_log: bool) -> Scrape:
        ended = [job for job in pod.jobs if job.is_over]
        pod.jobs = [job for job in pod.jobs if not job.is_over]
        known: dict[str, Any] = {"node": pod.name, "serving": pod.serving, "has_request_log": has_log}
        page = self._page(pod, ended) if has_log else None
        totals = pod.totals
        counters = Counters(*(totals[name] for name in Counters._fields))
        running, waiting, usage = pod.gauges
        reading = Reading(
            counters._replace(later_tokens=int(pod.later_tokens())), {}, running, waiting, usage
        )
        known |= {name: totals.pop(name, 0) for name in ("synthetic", "synthetic_failed")}
        return Scrape(pod.name, self._cluster.now, reading, page, **known)

    def _page(self, pod: Pod, ended: list[Job]) -> Page:
        now, first = self._cluster.now, self._numbers[pod.name] + 1
        self._numbers[pod.name] += len(ended)
        return Page.model_validate(
            {
                "format": 1,
                "log": pod.name,
                "now": now,
                "last": self._numbers[pod.name],
                "requests": [_request(job, number, now) for number, job in enumerate(ended, first)],
                "open": [_request(job, 0, now) for job in pod.jobs[:32]],
            }
        )


def _request(job: Job, number: int, now: float) -> dict[str, Any]:
    ask = job.ask
    return {
        "number": number,
        "started_at": job.at,
        "source": "operator" if ask.is_synthetic else "copy" if job.is_copy else "client",
        "route": "/v1/chat/completions",
        "model": ask.model,
        "features": ("stream",) if ask.streams else (),
        "client": ask.client,
        "reply": _reply(job, now),
        "other": _reply(job.copy, now) if job.copy and number else None,
        "not_copied": "busy" if job.was_not_copied else None,
    }


def _reply(job: Job, now: float) -> dict[str, Any]:
    """Tokens are told from bytes, as for a stream without usage, so they are off by up to a quarter."""
    ask, is_open = job.ask, job.outcome == "open"
    took = max(0, (now if is_open else job.ended_at) - job.at)
    has_content = job.first_at is not None and job.outcome != "empty" and (ask.streams or job.outcome == "ok")
    text_bytes = round(ask.answer_tokens * ask.bytes_a_token) if has_content else 0
    return {
        "outcome": job.outcome,
        "status": job.status,
        "seconds": took,
        "first_token": job.first_at - job.at if job.first_at and has_content and ask.streams else None,
        "queued": job.queue_seconds,  # A real log knows only a bound, which excuses more.
        "silent": 0 if has_content else took,
        "tokens": text_bytes // 4 if ask.streams else ask.answer_tokens * has_content,
        "text_bytes": text_bytes,
        "fresh_bytes": round(job.fresh_tokens * ask.bytes_a_token),
        "open_at_start": job.open_at_start,
        "waiting_at_start": job.waiting_at_start,
        "recent_bytes": round(4 * job.recent_tokens),
        "batch": job.batch,
        "prefilled_bytes": round(4 * job.prefilled_tokens),
    }
