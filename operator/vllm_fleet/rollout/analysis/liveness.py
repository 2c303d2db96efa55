"""Pods that restart or hang. Neither leaves a trace in error rates or latencies."""

import math

from vllm_fleet.api.checks import Check, Result
from vllm_fleet.api.evidence import Evidence
from vllm_fleet.rollout.analysis.progress import StepProgress
from vllm_fleet.rollout.analysis.stage import AnalysisMode, Stage
from vllm_fleet.util.text import duration


def restarts(evidence: Evidence, stage: Stage) -> Check:
    old, new = evidence.stable, evidence.target
    found = "a new pod restarted" if new.restarts == 1 else f"new pods restarted {new.restarts} times"
    if new.crashed and not new.restarts:
        found = "a new pod's server ended"
    usual = old.restarts * new.pods / max(1, old.pods)
    if not (new.restarts or new.crashed):
        result, message = Result.PASS, ""
    elif max(1, new.restarts) <= usual + 2 * math.sqrt(usual):
        result = Result.WARN if stage.mode is AnalysisMode.PROMOTED else Result.INCONCLUSIVE
        message = f"{found}, but old ones restart too"
    else:
        result, message = Result.FAIL, f"{found} under traffic; none is allowed"
    stable = str(old.restarts) if old.pods else None
    return Check(name="restarts", result=result, stable=stable, target=str(new.restarts), message=message)


def stall(evidence: Evidence, limit: float, progress: StepProgress) -> Check:
    old, new = evidence.stable.stalled_seconds, evidence.target.stalled_seconds
    found = f"a new pod held requests for {duration(new)} without producing a token"
    if new < limit / 4:
        result, message = Result.PASS, ""
    elif new < limit:
        result, message = Result.INCONCLUSIVE if progress.is_wait_over else Result.RUNNING, found
    elif old >= limit / 2:
        result, message = Result.INCONCLUSIVE, f"{found}, but old ones stall too"
    else:
        result, message = Result.FAIL, f"{found}; the limit is {duration(limit)}"
    stable = duration(old) if evidence.stable.pods else None
    return Check(name="stall", result=result, stable=stable, target=duration(new), message=message)
