"""From the checks to one verdict."""

from dataclasses import dataclass

from vllm_fleet.api.base import seconds
from vllm_fleet.api.checks import Check, Result
from vllm_fleet.api.evidence import Evidence
from vllm_fleet.rollout.analysis.activity import METRICS
from vllm_fleet.rollout.analysis.errors import error_rate, locks_clients_out
from vllm_fleet.rollout.analysis.latency import latencies
from vllm_fleet.rollout.analysis.pod_health import pressures, restarts, stall
from vllm_fleet.rollout.analysis.shadow import copies
from vllm_fleet.rollout.analysis.stage import AnalysisMode, Schedule, Stage, StepProgress
from vllm_fleet.rollout.analysis.stored import damage, upgraded
from vllm_fleet.rollout.analysis.tail import first_token_tail

_UNDECIDED = (Result.INCONCLUSIVE, Result.RUNNING)


@dataclass(frozen=True)
class AnalysisResult:
    result: Result
    checks: list[Check]
    message: str
    locks_clients_out: bool = False
    """The new pods refuse an API key that the old ones accept."""
    doubt: str = ""
    """After the promotion: what speaks against the build, without proving its fault."""


def evaluate(evidence: Evidence, stage: Stage) -> AnalysisResult:
    """Fail at any moment. Otherwise Running until a step's time has been observed, and always outside one."""
    if damaged := damage(evidence):
        message = f"{damaged}: repeat the step with `retry`"
        return AnalysisResult(
            Result.ERROR, [Check(name="evidence", result=Result.ERROR, message=message)], message
        )
    evidence = upgraded(evidence)
    progress = StepProgress.of(evidence, stage)
    checks = _checks(evidence, stage, progress)
    if failures := _summary(checks, Result.FAIL):
        return AnalysisResult(Result.FAIL, _settled(checks, Result.SKIPPED), failures)
    if error := evidence.problem or _summary(checks, Result.ERROR):
        return AnalysisResult(Result.ERROR, _settled(checks, Result.RUNNING), error)
    (errors,) = (check for check in checks if check.name == "errorRate")
    settled = [check if check is errors else _settled([check], Result.RUNNING)[0] for check in checks]
    if stage.mode is AnalysisMode.ANALYZE and locks_clients_out(evidence, stage):
        # More time would only do harm.
        return AnalysisResult(Result.INCONCLUSIVE, settled, _summary([errors], errors.result), True)
    if stage.mode is AnalysisMode.PROMOTED:
        doubt = _summary([errors], Result.INCONCLUSIVE)
        return AnalysisResult(Result.RUNNING, settled, _doing(evidence, stage), doubt=doubt)
    if not progress.is_over:
        return AnalysisResult(Result.RUNNING, _settled(checks, Result.RUNNING), _doing(evidence, stage))
    doubts, waits = _summary(checks, Result.INCONCLUSIVE), _summary(checks, Result.RUNNING)
    if doubts and (progress.is_overtime_over or (stage.mode is AnalysisMode.SHADOW and not evidence.copies)):
        return AnalysisResult(Result.INCONCLUSIVE, checks, doubts)
    if doubts or waits:
        message = f"undecided, so going on for longer: {doubts or waits}"
        return AnalysisResult(Result.RUNNING, _settled(checks, Result.RUNNING), message)
    warnings = _summary(checks, Result.WARN)
    return AnalysisResult(Result.PASS, checks, f"passed with warnings: {warnings}" if warnings else "passed")


def wants_copies(evidence: Evidence, stage: Stage) -> bool:
    """Whether the old pods should be sending copies of their requests."""
    if stage.mode is not AnalysisMode.SHADOW or evidence.source == METRICS:
        return False
    return evaluate(evidence, stage).result in (Result.RUNNING, Result.ERROR)


def _checks(evidence: Evidence, stage: Stage, progress: StepProgress) -> list[Check]:
    measured = [error_rate(evidence, stage, progress)]
    if stage.judges_latency:
        measured += latencies(evidence, stage, progress)
        if (limit := stage.thresholds.max_ttft_p95) and stage.mode is not AnalysisMode.SHADOW:
            measured.append(first_token_tail(evidence, seconds(limit)))
    if evidence.source:
        source = "from the metrics" if evidence.source == METRICS else "from the request log"
        if any(cursor.extra_log for cursor in evidence.target.cursors):
            source += " and the new pods' request log"
        measured = [check.model_copy(update={"message": f"{check.message} ({source})"}) for check in measured]
    return [
        *([copies(evidence, stage, progress)] if stage.mode is AnalysisMode.SHADOW else []),
        *measured,
        *pressures(evidence),
        restarts(evidence, stage),
        stall(evidence, Schedule.of(stage.options).stall_limit, progress),
    ]


def _doing(evidence: Evidence, stage: Stage) -> str:
    if not stage.mode.is_timed:
        return "watching"
    if evidence.observed_seconds < Schedule.of(stage.options).warmup:
        return "warming up"
    doing = "copying requests" if stage.mode is AnalysisMode.SHADOW else "analyzing"
    return f"{doing} for {stage.options.duration}"


def _summary(checks: list[Check], result: Result) -> str:
    return ". ".join(f"{check.name}: {check.message}" for check in checks if check.result is result)


def _settled(checks: list[Check], undecided: Result) -> list[Check]:
    """Inconclusive means a pause, so a check says it only when the analysis does."""
    return [
        check.model_copy(update={"result": undecided}) if check.result in _UNDECIDED else check
        for check in checks
    ]
