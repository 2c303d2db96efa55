"""Latency, new beside old on like requests at like load."""

import math

from vllm_fleet.api.checks import Check, Result, amounts
from vllm_fleet.api.evidence import Evidence, Latency
from vllm_fleet.rollout.analysis import drift, timing
from vllm_fleet.rollout.analysis.activity import METRICS
from vllm_fleet.rollout.analysis.matching import (
    Slowdown,
    kind_number,
    slowdown,
    slowdowns_by_kind,
    typical_seconds,
)
from vllm_fleet.rollout.analysis.nodes import only_node, slow_node
from vllm_fleet.rollout.analysis.stage import AnalysisMode, Stage, StepProgress
from vllm_fleet.rollout.analysis.windows import FAILED, SYNTHETIC, shares
from vllm_fleet.util.text import change, duration

_NAMES = {"ttft": "first_token", "interTokenLatency": "inter_token", "e2eLatency": "end_to_end"}
_FEWEST_SAMPLES = 5
_MANY_SAMPLES = 20
_A_BURST = 80  # First tokens. So many can meet one bad moment on the new pods alone.
_FAR_SLOWER = 1.5  # What one kind of request must be above the limit, and above the other kinds.
_LONGEST_TOKEN = 8  # Bytes. Larger chunks hold several tokens, as with speculation.
_CATCH_UP_TOKENS = 16
_MARGIN = 1.2  # A pass has to rule out a slowdown this far above the limit.
# Equal pods differ in speed, and one canary cannot show by how much. This is 2.5 deviations of 4 %.
_POD_TO_POD = 0.1


def latencies(evidence: Evidence, stage: Stage, progress: StepProgress) -> list[Check]:
    sums = {
        name: (getattr(evidence.stable, field), getattr(evidence.target, field))
        for name, field in _NAMES.items()
    }
    found = {name: slowdown(*sides) for name, sides in sums.items()}
    if later := found["interTokenLatency"]:
        found["interTokenLatency"] = later.divided_by(_shorter_tokens(evidence))
    most = max((slower.samples for slower in found.values() if slower), default=0)
    checks = []
    for name, slower in found.items():
        old, new = sums[name]
        if slower:
            may_be_burst = name == "ttft" and not (
                later and later.ratio > 1 + stage.thresholds.max_latency_increase
            )
            result, message, node = _verdict(slower, evidence, stage, progress, may_be_burst=may_be_burst)
            if result is not Result.FAIL and (kind := _slow_kind(name, old, new, evidence, stage)):
                result, (slower, message) = Result.FAIL, kind
        else:
            (result, message), node = _unmeasured(name, evidence, stage, is_another_measured=most > 0), None
        typical = [typical_seconds(side) if side.groups else None for side in (old, new)]
        stable, target = (None if seconds is None else duration(seconds) for seconds in typical)
        check = Check(
            name=name,
            result=result,
            stable=stable,
            target=target,
            amounts=amounts(typical[0], typical[1]),
            message=message,
            node=node,
        )
        if slower and result is not Result.FAIL and slower.samples < min(_MANY_SAMPLES, most / 3):
            check = _excused(check, "few requests are of this sort")
        if name == "e2eLatency" and evidence.source == METRICS and found["interTokenLatency"]:
            check = _excused(check, "in the metrics it includes the queue, so it only warns")
        if name == "ttft" and slower and _is_made_up_for(slower, found["interTokenLatency"], evidence):
            check = _excused(check, f"faster tokens make up for it within {_CATCH_UP_TOKENS}")
        if evidence.gpu_model_changed and stage.thresholds.latency_across_gpu_models == "Warn":
            check = _excused(check, "the GPU model changed, so it only warns")
        if not stage.same_model:
            check = _excused(check, "the model changed, so it only warns")
        checks.append(check)
    return checks


def _slow_kind(
    name: str, old: Latency, new: Latency, evidence: Evidence, stage: Stage
) -> tuple[Slowdown, str] | None:
    """One that is surely far slower, though too rare to move the whole."""
    limit = 1 + stage.thresholds.max_latency_increase
    fewest = _MANY_SAMPLES if name == "ttft" else _MANY_SAMPLES / 2  # One burst delays many first tokens.
    floor = limit * (_shorter_tokens(evidence) if name == "interTokenLatency" else 1)
    for number, slower, others in slowdowns_by_kind(old, new):
        allowed = _FAR_SLOWER * max(floor, others.ratio) * drift.of_kind(evidence, _NAMES[name], number)
        if slower.samples >= fewest and slower.at_least > allowed:
            every = (each.name + variant for each in evidence.target.kinds for variant in timing.VARIANTS)
            names = (each for each in every if kind_number(each) == number)
            found = f"{change(slower.ratio)} at matched load and at least {change(slower.at_least)}"
            kind = next(names, "one kind of request")
            return slower, f"{found} for {kind}; maxLatencyIncrease is {change(limit)}"
    return None


def _verdict(
    slower: Slowdown, evidence: Evidence, stage: Stage, progress: StepProgress, *, may_be_burst: bool
) -> tuple[Result, str, str | None]:
    limit = 1 + stage.thresholds.max_latency_increase
    by_chance = 1 + _POD_TO_POD * math.sqrt(
        sum(1 / max(1, side.pods) for side in (evidence.stable, evidence.target))
    )
    found, bound = f"{change(slower.ratio)} at matched load", f"maxLatencyIncrease is {change(limit)}"
    odd_one = slow_node(evidence, limit)
    # A few samples may all come from one bad moment, so they decide only when there is no more time.
    is_unclear = (
        may_be_burst and stage.mode is not AnalysisMode.SHADOW and slower.at_least < _FAR_SLOWER * limit
    )
    many = _A_BURST if is_unclear else _MANY_SAMPLES
    has_enough = slower.samples >= (_FEWEST_SAMPLES if progress.is_over else many)
    if slower.at_least > max(limit, by_chance) and has_enough:
        suspect = slow_node(evidence, limit, fewest=1)  # It takes little to be worth a try elsewhere.
        node = suspect[0] if suspect else only_node(evidence)
        return Result.FAIL, f"{found} and at least {change(slower.at_least)}; {bound}", node
    if odd_one and progress.is_over:
        return Result.FAIL, f"{found}, and {change(odd_one[1])} on node {odd_one[0]}; {bound}", odd_one[0]
    is_close = slower.at_most <= limit * _MARGIN or (
        progress.is_overtime_over and slower.samples >= _MANY_SAMPLES
    )
    if slower.ratio <= limit and (is_close or not stage.is_last):
        return Result.PASS, f"{found} and at most {change(slower.at_most)}; {bound}", None
    span = f"anything from {change(slower.at_least / by_chance)} to {change(slower.at_most)}"
    message = f"{found}, but it could be {span}; {bound}"
    if slower.is_busier and progress.is_overtime_over:
        return Result.WARN, f"{message}; load may explain it", None
    if stage.mode is AnalysisMode.SHADOW and not progress.is_wait_over:
        return Result.RUNNING, message, None  # Waiting for more copies harms nobody.
    if stage.mode is AnalysisMode.SHADOW and not stage.is_last:
        return Result.WARN, f"{message}; a later step decides", None
    return Result.INCONCLUSIVE, message, None


def _shorter_tokens(evidence: Evidence) -> float:
    """Without usage, tokens are told from bytes. A build that says other words may have shorter ones."""
    old, new = (side.inter_token.token_size for side in (evidence.stable, evidence.target))
    return math.exp(old - new) if 0 < new < old <= math.log(_LONGEST_TOKEN) else 1


def _is_made_up_for(first: Slowdown, later: Slowdown | None, evidence: Evidence) -> bool:
    """With speculation a step is longer, so the first token comes later and the answer sooner."""
    if later is None or later.ratio > 1 - _POD_TO_POD:
        return False
    lost = typical_seconds(evidence.target.first_token) * (1 - 1 / first.ratio)
    return lost <= _CATCH_UP_TOKENS * typical_seconds(evidence.stable.inter_token) * (1 - later.ratio)


def _unmeasured(
    name: str, evidence: Evidence, stage: Stage, *, is_another_measured: bool
) -> tuple[Result, str]:
    old, new = evidence.stable, evidence.target
    if is_another_measured:
        return Result.SKIPPED, "the builds have served no like requests " + (
            "without a stream" if name == "e2eLatency" else "that stream tokens"
        )
    if new.pods and not old.pods:
        return Result.SKIPPED, "there is no old pod to compare with"
    old_shares = shares(old)
    if old.stalled_seconds or old.restarts or max(old_shares[FAILED].rate, old_shares[SYNTHETIC].rate) > 0.5:
        return Result.SKIPPED, "the old build answers too few requests to compare with"
    if stage.mode is AnalysisMode.SHADOW:
        return Result.SKIPPED, "no copy was answered after warm-up"
    has_served = any(getattr(new, field).groups for field in _NAMES.values())
    if has_served and not any(cursor.state for cursor in old.cursors):
        return Result.SKIPPED, "no old pod is left, and none served like requests"
    return (
        Result.INCONCLUSIVE,
        f"the {'old' if has_served else 'new'} pods have had too little traffic since warm-up",
    )


def _excused(check: Check, why: str) -> Check:
    if check.result not in (Result.FAIL, Result.INCONCLUSIVE, Result.RUNNING):
        return check
    result = Result.WARN if check.result is Result.FAIL else Result.SKIPPED
    return check.model_copy(update={"result": result, "message": f"{check.message}; {why}", "node": None})
