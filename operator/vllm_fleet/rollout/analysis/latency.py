"""Latency, new beside old at the same load."""

import math
from dataclasses import dataclass

from vllm_fleet.api.checks import Check, Result
from vllm_fleet.api.evidence import Evidence, Latency
from vllm_fleet.api.rollout import Thresholds
from vllm_fleet.rollout.analysis.figures import change, duration
from vllm_fleet.rollout.analysis.matching import slowdown
from vllm_fleet.rollout.analysis.moments import Moments
from vllm_fleet.rollout.analysis.pressure import queues_from_more_traffic

_MIN_SAMPLES = 5
_MARGIN = 1.2  # A pass has to rule out a slowdown this far above the limit.
# Equal pods differ in speed, and one canary cannot show by how much. This is 2.5 deviations of 4 %.
_POD_TO_POD = 0.1
_SCRAPE_JITTER = 0.04  # Seconds.


def latencies(evidence: Evidence, thresholds: Thresholds, interval: float) -> list[Check]:
    old, new = evidence.stable, evidence.target
    compare = _Comparison(evidence, 1 + thresholds.max_latency_increase, interval).check
    first = compare("ttft", old.first_token, new.first_token)
    later = compare("interTokenLatency", old.inter_token, new.inter_token)
    whole = compare("e2eLatency", old.end_to_end, new.end_to_end)
    if queues_from_more_traffic(evidence):
        first = _excused(first, "the new pods queue under more traffic than the old ones get")
    if old.inter_token.samples or new.inter_token.samples or not new.end_to_end.samples:
        whole = _excused(whole, "it follows the length of the answers, so it only warns")
    else:
        later = Check(name=later.name, result=Result.SKIPPED, message="the model generates no tokens")
        if not (old.first_token.samples and new.first_token.samples):
            first = Check(name=first.name, result=Result.SKIPPED, message=later.message)
    checks = [first, later, whole]
    if evidence.gpu_model_changed and thresholds.latency_across_gpu_models == "Warn":
        return [_excused(check, "the GPU model changed, so it only warns") for check in checks]
    return checks


@dataclass(frozen=True)
class _Comparison:
    evidence: Evidence
    limit: float
    interval: float

    def check(self, name: str, stable: Latency, target: Latency) -> Check:
        old, new = Moments.of(stable), Moments.of(target)
        if self.evidence.target.pods and not self.evidence.stable.pods:
            result, message = Result.SKIPPED, "there is no old pod to compare with"
        elif not old or not new or min(old.samples, new.samples) < _MIN_SAMPLES:
            side = "old" if stable.samples < target.samples else "new"
            result, message = (
                Result.INCONCLUSIVE,
                f"the {side} pods have had too little traffic since warm-up",
            )
        else:
            result, message = self._verdict(old, new)
        return Check(name=name, result=result, stable=_figure(old), target=_figure(new), message=message)

    def _verdict(self, old: Moments, new: Moments) -> tuple[Result, str]:
        slower = slowdown(old, new, load_noise=0.01 + _SCRAPE_JITTER / self.interval)
        sides = (self.evidence.stable, self.evidence.target)
        by_chance = 1 + _POD_TO_POD * math.sqrt(sum(1 / max(1, side.pods) for side in sides))
        found = f"{change(slower.ratio)} at matched load"
        bound = f"maxLatencyIncrease is {change(self.limit)}"
        if slower.at_least > max(self.limit, by_chance):
            measured = f"{_figure(new)}, against {_figure(old)}"
            return Result.FAIL, f"{found} and at least {change(slower.at_least)} ({measured}); {bound}"
        if slower.ratio <= self.limit and slower.at_most <= self.limit * _MARGIN:
            return Result.PASS, f"{found} and at most {change(slower.at_most)}; {bound}"
        span = f"anything from {change(slower.at_least / by_chance)} to {change(slower.at_most)}"
        return Result.INCONCLUSIVE, f"{found}, but it could be {span}; {bound}"


def _excused(check: Check, why: str) -> Check:
    if check.result not in (Result.FAIL, Result.INCONCLUSIVE):
        return check
    result = Result.WARN if check.result is Result.FAIL else Result.SKIPPED
    return check.model_copy(update={"result": result, "message": f"{check.message}; {why}"})


def _figure(side: Moments | None) -> str | None:
    return f"{duration(side.seconds)} at load {side.load - 1:.1f}" if side else None
