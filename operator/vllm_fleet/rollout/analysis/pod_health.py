"""Restarts, stalls, queues and the KV cache, which leave no trace of their own in errors or latencies."""

import math
from collections.abc import Callable

from vllm_fleet.api.checks import Check, Result, amounts
from vllm_fleet.api.evidence import Evidence, Side
from vllm_fleet.rollout.analysis.stage import AnalysisMode, Stage, StepProgress
from vllm_fleet.util.text import duration, percent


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
    both = amounts(old.restarts if old.pods else None, new.restarts)
    return Check(
        name="restarts", result=result, stable=stable, target=str(new.restarts), amounts=both, message=message
    )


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
    node = evidence.target.stalled_node if new >= limit / 2 else None
    both = amounts(old if stable else None, new)
    return Check(
        name="stall",
        result=result,
        stable=stable,
        target=duration(new),
        amounts=both,
        message=message,
        node=node,
    )


def pressures(evidence: Evidence) -> list[Check]:
    """These follow load, and hurt clients only through latency, so they just warn."""

    def check(
        name: str, measure: Callable[[Side], float], show: Callable[[float], str], level: float
    ) -> Check:
        old, new = (
            measure(side) if side.pod_seconds else None for side in (evidence.stable, evidence.target)
        )
        assert new is not None
        high = new > max(level, 1.25 * (old or 0))
        return Check(
            name=name,
            result=Result.WARN if high else Result.PASS,
            stable=None if old is None else show(old),
            target=show(new),
            amounts=amounts(old, new, 9 if show is percent else 1),
            message=f"above {show(level)}, and above the old pods" if high else "",
        )

    if not evidence.target.pod_seconds:
        return []
    return [
        check("queue", _waiting, "{:.1f} waiting".format, 1),
        check("kvCacheUsage", lambda side: side.cache_seconds / side.pod_seconds, percent, 0.8),
        check("preemptions", lambda side: 60 * side.preemptions / side.pod_seconds, "{:.1f}/min".format, 1),
    ]


def _waiting(side: Side) -> float:
    return side.waiting_seconds / side.pod_seconds
