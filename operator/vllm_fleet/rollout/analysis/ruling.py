"""From the checks to one verdict."""

from dataclasses import dataclass

from vllm_fleet.api.base import seconds
from vllm_fleet.api.checks import Check, Result
from vllm_fleet.api.evidence import Evidence
from vllm_fleet.api.rollout import Analyze, Thresholds
from vllm_fleet.rollout.analysis.errors import error_rate
from vllm_fleet.rollout.analysis.latency import latencies
from vllm_fleet.rollout.analysis.liveness import restarts, stall
from vllm_fleet.rollout.analysis.pressure import pressures
from vllm_fleet.rollout.analysis.schedule import Schedule
from vllm_fleet.rollout.analysis.tail import first_token_tail


@dataclass(frozen=True)
class Ruling:
    result: Result
    checks: list[Check]
    message: str


def rule(evidence: Evidence, analyze: Analyze, thresholds: Thresholds) -> Ruling:
    """Fail at any moment; otherwise Running until the time has been observed, then Pass or Inconclusive."""
    schedule, observed = Schedule.of(analyze), evidence.observed_seconds
    checks = _checks(evidence, schedule, thresholds)
    if failures := _summary(checks, Result.FAIL):
        return Ruling(Result.FAIL, _settled(checks, Result.SKIPPED), failures)
    if observed < schedule.end or not observed:
        message = "warming up" if observed < schedule.warmup else f"analyzing for {analyze.duration}"
        return Ruling(Result.RUNNING, _settled(checks, Result.RUNNING), message)
    if not (doubts := _summary(checks, Result.INCONCLUSIVE)):
        warnings = _summary(checks, Result.WARN)
        return Ruling(Result.PASS, checks, f"passed with warnings: {warnings}" if warnings else "passed")
    if observed < schedule.overtime_end:
        message = f"undecided, so analyzing for up to {analyze.duration} more"
        return Ruling(Result.RUNNING, _settled(checks, Result.RUNNING), message)
    return Ruling(Result.INCONCLUSIVE, checks, doubts)


def _checks(evidence: Evidence, schedule: Schedule, thresholds: Thresholds) -> list[Check]:
    tail_limit = thresholds.max_ttft_p95
    out_of_time = evidence.observed_seconds >= schedule.overtime_end
    return [
        error_rate(evidence, thresholds.max_error_rate, out_of_time=out_of_time),
        *latencies(evidence, thresholds, schedule.interval),
        *([first_token_tail(evidence, seconds(tail_limit))] if tail_limit else []),
        *pressures(evidence),
        restarts(evidence),
        stall(evidence, schedule.stall_limit),
    ]


def _summary(checks: list[Check], result: Result) -> str:
    return ". ".join(f"{check.name}: {check.message}" for check in checks if check.result is result)


def _settled(checks: list[Check], undecided: Result) -> list[Check]:
    """Inconclusive means a pause, so a check says it only when the analysis does."""
    return [
        check.model_copy(update={"result": undecided}) if check.result is Result.INCONCLUSIVE else check
        for check in checks
    ]
