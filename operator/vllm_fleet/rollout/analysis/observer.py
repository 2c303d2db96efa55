"""Turns rounds of scrapes into evidence. Another observer can carry on from that evidence at any point."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from vllm_fleet.api.base import seconds as seconds_of
from vllm_fleet.api.evidence import Evidence, Side
from vllm_fleet.rollout.analysis import accumulate, drift, slow_old_nodes, unexplained, windows
from vllm_fleet.rollout.analysis.activity import METRICS, REQUEST_LOG, Activity, Scrape
from vllm_fleet.rollout.analysis.pods import Pods, Round, digest, position
from vllm_fleet.rollout.analysis.stage import AnalysisMode, Schedule, Stage
from vllm_fleet.rollout.analysis.stored import upgraded

NO_NEW_POD = "no new pod is ready"
_RECENT_ROUNDS = 10


@dataclass(frozen=True)
class Observation:
    evidence: Evidence
    achieved_weight: int | None
    """The new side's recent share of clients' requests, in percent."""
    error: str | None
    """Why the pods cannot be observed."""


class _Rate:
    """Clients' recent requests a second."""

    def __init__(self) -> None:
        self._replies = self._synthetic = self._seconds = 0.0

    def add(self, activities: Sequence[Activity], seconds: float) -> None:
        kept = 1 - 1 / _RECENT_ROUNDS
        counts = [each.requests for each in activities]
        replies = sum((each["answered"] + each["refused"]) or each["finished"] for each in counts)
        self._replies = kept * self._replies + replies
        self._synthetic = kept * self._synthetic + sum(each["synthetic"] for each in counts)
        self._seconds = kept * self._seconds + seconds

    @property
    def value(self) -> float:
        clients = self._replies - self._synthetic
        # A request of ours that ends during a scrape is counted by the pod and by us in different rounds.
        return clients / self._seconds if clients > 0.05 * self._synthetic + 0.01 else 0


class Observer:
    def __init__(self, evidence: Evidence, stage: Stage) -> None:
        self.evidence = upgraded(evidence)
        self._stage = stage
        self._schedule = Schedule.of(stage.options)
        self._old, self._new = Pods(stage, is_new=False), Pods(stage, is_new=True)
        self._rates = _Rate(), _Rate()
        self._at: float | None = None
        self._was_observable = False

    @property
    def client_rates(self) -> tuple[float, float]:
        """On the old side and on the new."""
        return self._rates[0].value, self._rates[1].value

    @property
    def observation(self) -> Observation:
        old, new = self.client_rates
        weight = round(100 * new / (old + new)) if old + new else None
        return Observation(self.evidence, weight, self.evidence.problem)

    def place(self, pod: str) -> tuple[str | None, int]:
        """The hash of the request log that was last read on that pod, and how far."""
        cursors, key = (*self.evidence.stable.cursors, *self.evidence.target.cursors), digest(pod)
        cursor = next((cursor for cursor in cursors if cursor.pod == key), None)
        return position(cursor) if cursor else (None, 0)

    def uses_log(self, has_request_log: Sequence[bool]) -> bool:
        """Figures of the two sources cannot be compared, so one pod without a log settles it."""
        return self.evidence.source != METRICS and all(has_request_log)

    def observe(self, stable: Sequence[Scrape], target: Sequence[Scrape], now: float) -> None:
        elapsed, self._at = 0 if self._at is None else now - self._at, now
        before = self._with_source([*stable, *target])
        copies = Activity(next((scrape.node for scrape in target if scrape.ready), None))
        # Copies also fail when the new pod's node is lost, and the old pods remember those of an earlier try.
        is_there = any(scrape.page for scrape in target) and any(each.state for each in before.target.cursors)
        old = self._old.read(stable, before, copies if is_there else None)
        stable_nodes = slow_old_nodes.follow(before, old.activities)
        slow_old_nodes.leave_out(stable_nodes, old.activities, target)
        drifts = drift.follow(before, old.activities, is_promoted=False)
        kind_drift = drift.follow_kinds(before, old.activities)
        drift.take_out(drifts, old.activities)
        evidence = before.model_copy(update={"stable": self._fold_old(before, old, stable)})
        warm_pods = Activity() if self._stage.mode is AnalysisMode.PROMOTED else None
        new = self._new.read(target, evidence, warm_pods)
        if warm_pods:
            drifts = drift.follow(before, new.activities, is_promoted=True)
        drift.take_out(drifts, new.activities)
        if warm_pods and warm_pods.kinds:
            evidence = evidence.model_copy(
                update={"stable": accumulate.add_counts(evidence.stable, [warm_pods])}
            )
        if elapsed:
            for rate, latest in zip(self._rates, (old, new), strict=True):
                rate.add(latest.activities, elapsed)

        problem = self._problem(stable, target)
        seconds = elapsed if self._stage.mode.is_timed and self._was_observable and not problem else 0
        self._was_observable = not problem
        is_warm = before.observed_seconds + seconds / 2 >= self._schedule.warmup
        warm = (new.activities if is_warm else []) if self._stage.mode.is_timed else new.warm
        for activity in new.activities:
            if not any(activity is each for each in warm):
                activity.samples.clear()
        # Older latencies fade, so that a build which turns slow is not hidden by its past.
        kept = math.exp(-elapsed / max(self._schedule.duration / 2, 60))
        side = accumulate.add_latencies(
            accumulate.add_counts(before.target, [*new.activities, copies]), warm, kept
        )
        evidence = evidence.model_copy(
            update={
                "problem": problem,
                "observed_seconds": 0 if new.lost_requests else before.observed_seconds + seconds,
                "gpu_model_changed": before.gpu_model_changed or _on_other_gpus(evidence.stable, target),
                "target": self._fold_rest(side, before, new, target, warm),
                "nodes": accumulate.add_nodes(evidence, [*new.activities, copies], kept),
                "stable_nodes": stable_nodes,
                "drift": drifts,
                "kind_drift": kind_drift,
                "copies": before.copies + copies.copies,
                "not_copied": accumulate.add_reasons(before.not_copied, [copies.not_copied]),
                "failures": accumulate.add_reasons(
                    before.failures, [each.failures for each in (*new.activities, copies)]
                ),
            }
        )
        # The old pods' history is a baseline, and not something that happened meanwhile.
        has_begun = before.stable.cursors or warm_pods
        since = before if has_begun else before.model_copy(update={"stable": evidence.stable})
        limit = self._stage.thresholds.max_error_rate
        under_way = sum((each.under_way for each in new.activities), Counter[str]())
        recent = unexplained.follow(before, new.activities, elapsed, limit) if warm_pods else None
        self.evidence = evidence.model_copy(
            update={"windows": windows.advance(since, evidence, under_way, limit), "unexplained": recent}
        )

    def _with_source(self, scrapes: Sequence[Scrape]) -> Evidence:
        known = self.evidence
        source = REQUEST_LOG if self.uses_log([scrape.has_request_log for scrape in scrapes]) else METRICS
        if source == known.source or not scrapes:
            return known
        if known.source is None:
            return known.model_copy(update={"source": source})
        target = Side(restarts=known.target.restarts, crashed=known.target.crashed)
        return Evidence(format=known.format, source=source, target=target)

    def _fold_old(self, evidence: Evidence, latest: Round, scrapes: Sequence[Scrape]) -> Side:
        if self._stage.mode is AnalysisMode.PROMOTED:
            return evidence.stable
        side = accumulate.add_latencies(
            accumulate.add_counts(evidence.stable, latest.activities), latest.activities
        )
        models = {*side.gpu_models, *(scrape.gpu_model for scrape in scrapes if scrape.gpu_model)}
        side = accumulate.add_token_pace(side, latest.activities).model_copy(
            update={"gpu_models": sorted(models)}
        )
        return self._fold_rest(side, evidence, latest, scrapes, latest.activities)

    def _fold_rest(
        self,
        side: Side,
        evidence: Evidence,
        latest: Round,
        scrapes: Sequence[Scrape],
        warm: Sequence[Activity],
    ) -> Side:
        if self._stage.mode is AnalysisMode.ANALYZE:
            side = accumulate.add_pressure(side, latest.activities)
        if limit := self._stage.thresholds.max_ttft_p95:
            side = accumulate.add_first_tokens(
                side, warm, seconds_of(limit), from_log=evidence.source == REQUEST_LOG
            )
        pods = max(side.pods, sum(scrape.ready for scrape in scrapes))
        return side.model_copy(update={"cursors": latest.cursors, "pods": pods})

    def _problem(self, stable: Sequence[Scrape], target: Sequence[Scrape]) -> str | None:
        """Time counts only while every ready new pod can be read, and some old one if any is ready."""
        old, new = ([scrape.problem for scrape in side if scrape.ready] for side in (stable, target))
        if not new:
            return NO_NEW_POD if self._stage.mode.is_timed else None
        return next(filter(None, new), None) or (old[0] if old and all(old) else None)


def _on_other_gpus(stable: Side, target: Sequence[Scrape]) -> bool:
    new = {scrape.gpu_model for scrape in target if scrape.gpu_model}
    return bool(stable.gpu_models and new.difference(stable.gpu_models))
