"""The queue and the KV cache. They follow load, and hurt clients only through latency, so they just warn."""

from collections.abc import Callable

from vllm_fleet.api.checks import Check, Result
from vllm_fleet.api.evidence import Evidence, Side
from vllm_fleet.util.text import percent


def pressures(evidence: Evidence) -> list[Check]:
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
