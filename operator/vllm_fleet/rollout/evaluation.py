"""Turns the evidence about a new revision into a pass, a pause, a try on another node, or a rollback."""

from collections.abc import Sequence

from vllm_fleet.api.checks import Check, Result
from vllm_fleet.api.codes import Code
from vllm_fleet.api.evidence import Evidence
from vllm_fleet.api.findings import Finding, Severity
from vllm_fleet.api.status import Phase
from vllm_fleet.cluster.pods import PodInfo
from vllm_fleet.rollout.analysis import AnalysisResult, evaluate
from vllm_fleet.rollout.analysis.observer import NO_NEW_POD
from vllm_fleet.rollout.analysis.stage import AnalysisMode
from vllm_fleet.rollout.due_checks import Monitoring, due_monitoring, old_pods
from vllm_fleet.rollout.health import Health
from vllm_fleet.rollout.input import RevisionState, RolloutInput
from vllm_fleet.rollout.nodes import blame
from vllm_fleet.rollout.nodes.exclusions import (
    exclusions_of,
    is_misplaced,
    is_only_node_and_proven,
    may_be_its_node,
)
from vllm_fleet.rollout.old_pods import OldPods
from vllm_fleet.rollout.state import RolloutState

_MOST = 0.5
_FEWEST_REQUESTS = 5
_NOTHING_TO_COPY = Check(
    name="shadow", result=Result.SKIPPED, message="No old pod is left to copy requests from."
)


def evaluate_target(state: RolloutState) -> bool:
    """Rolls back on a failure, even in a blocked rollout. Returns whether the step's checks passed."""
    target = state.target
    assert target
    if state.current.suspect:
        blame.resume_when_covered(state)
        return False
    if crashed := next((pod for pod in target.pods if _fails_the_build(state, target, pod)), None):
        assert crashed.failure
        why = (
            f"It has restarted {crashed.restarts} times."
            if crashed.crash_loops
            else "No other node is eligible."
        )
        failure = _failure(crashed.failure, f"{crashed.failure.message} {why}")
        state.record([Check(name="startup", result=Result.FAIL, message=str(failure))])
        state.roll_back(blame.with_nodes(state, target, crashed.node, failure))
        return False
    if state.moved:
        return False
    monitoring = due_monitoring(state)
    has_passed = monitoring is not None and _evaluate_traffic(state, monitoring)
    if state.target and not state.moved and state.step and state.step.verify:
        return _evaluate_verification(state, target, state.observed.verification)
    return has_passed


def evaluate_promoted(state: RolloutState) -> Health | None:
    """Within keepPrevious a build still goes back. If it cannot, the result says why."""
    observed, stable, previous = state.observed, state.stable, state.previous
    if not (stable and previous) or (failure := _failure_since_promotion(state, stable, previous)) is None:
        return None
    if state.previous_is_broken and stable.ready:
        why_not = "The previous revision was broken, so it stays. `abort` goes back all the same."
    elif obstacle := state.obstacle_to_return(previous):
        why_not = f"It cannot be rolled back. {obstacle}"
    elif _is_down_for_its_nodes(observed, stable, previous):
        if stable is observed.wanted:
            state.start_over(failure)
        return None
    else:
        state.roll_back(failure)
        return None
    if state.promotion and not state.promotion.is_accepted:
        # Or the end of keepPrevious would take the way back away, and call the revision healthy.
        state.update_promotion(pause=failure, quiet_since=None)
        why_not += " `promote` gives up the previous revision."
    return Health(Phase.DEGRADED, failure.code, f"{failure} {why_not}")


def _failure_since_promotion(
    state: RolloutState, stable: RevisionState, previous: RevisionState
) -> Finding | None:
    observed = state.observed
    crashed = [pod.failure for pod in stable.pods if pod.crash_loops and pod.failure]
    is_short = (
        len(stable.ready) < observed.spec.replicas
    )  # Not if they were to replace pods that still serve.
    if previous.ready and crashed and is_short and 2 * len(crashed) >= observed.spec.replicas:
        message = f"After its promotion, {len(crashed)} of its pods crash-looped. {crashed[0].message}"
        return _failure(crashed[0], message)
    monitoring = due_monitoring(state)
    if not (monitoring and observed.observation and state.promotion) or state.moved:
        return None
    state.update_promotion(evidence=observed.observation.evidence)
    analysis = evaluate(observed.observation.evidence, monitoring.stage)
    if analysis.result is not Result.FAIL:
        if analysis.result is not Result.ERROR:
            _note_doubts(state, analysis)
        return None
    message = f"After its promotion: {_whole(analysis.message)}"
    return blame.assign(
        state, stable, analysis.checks, Finding(code=Code.ANALYSIS_FAILED, message=message, fix="")
    )


def _note_doubts(state: RolloutState, analysis: AnalysisResult) -> None:
    """What the last step found stays on record, unless there is something worse to say."""
    promotion = state.promotion
    assert promotion
    if promotion.is_accepted:
        return
    noted = ["restarts", "errorRate"] if analysis.doubt or not promotion.pause else ["restarts"]
    state.record(each for each in analysis.checks if each.name in noted and each.result is not Result.PASS)
    keep_previous = state.spec.rollout.keep_previous
    if analysis.doubt:
        pause = Finding(
            code=Code.ANALYSIS_INCONCLUSIVE,
            severity=Severity.WARNING,
            message=f"After its promotion: {_whole(analysis.doubt)}",
            fix=f"The previous revision is kept until that has stopped for {keep_previous}."
            " Decide with `promote` or `abort`.",
        )
        state.update_promotion(pause=pause, quiet_since=None)
    elif promotion.pause:
        # A lull proves little: the failures may be those of a job that runs now and then.
        state.update_promotion(quiet_since=promotion.quiet_since or state.now)
        if (end := state.promotion_pause_end) and state.now >= end:
            state.update_promotion(pause=None, quiet_since=None)
            state.record(each for each in analysis.checks if each.name == "errorRate")


def _is_down_for_its_nodes(observed: RolloutInput, revision: RevisionState, previous: RevisionState) -> bool:
    """Half of its pods crash-loop, but not without those whose node may be at fault."""
    crashed = [pod for pod in revision.pods if pod.crash_loops]
    node, *others = {pod.node for pod in crashed} or {None}
    is_suspect = node and not (others or is_only_node_and_proven(observed, revision, previous, node))
    by_node = [
        bool(pod.crash and (pod.crash.is_node_fault or (is_suspect and may_be_its_node(pod.crash))))
        for pod in crashed
    ]
    return 2 * by_node.count(False) < observed.spec.replicas <= 2 * len(by_node)


def _fails_the_build(state: RolloutState, target: RevisionState, pod: PodInfo) -> bool:
    """A crash that its class of node is to blame for counts only once no other is left. One node's never."""
    if pod.crash and pod.crash.is_node_fault:
        return False
    if is_misplaced(state.observed, target, pod, state.learned):
        is_one_node = any(each.node == pod.node for each in exclusions_of(target, state.learned))
        return not (target.resolved.has_eligible_node or is_one_node or _has_node_that_may_return(target))
    return pod.crash_loops


def _has_node_that_may_return(revision: RevisionState) -> bool:
    objections = (
        {reason.code for reason in group.reasons if reason.severity is Severity.ERROR}
        for group in revision.resolved.groups
    )
    return any(codes == {Code.NODE_UNAVAILABLE} for codes in objections)


def _failure(crash: Finding, message: str) -> Finding:
    """With no known cause the fix is to read the log, which the rollback deletes."""
    return Finding(code=crash.code, message=message, fix="" if crash.code == Code.POD_CRASHED else crash.fix)


def _evaluate_verification(
    state: RolloutState, target: RevisionState, checks: Sequence[Check] | None
) -> bool:
    if not checks:
        return False
    if failed := _first(checks, Result.FAIL):
        _fail(state, target, checks, Finding(code=Code.VERIFICATION_FAILED, message=_summary(failed), fix=""))
        return False
    state.record(checks)
    if error := _first(checks, Result.ERROR):
        state.check_error = f"{error.name}: {error.message}"
        return False
    if doubt := _first(checks, Result.INCONCLUSIVE):
        _pause(state, Code.VERIFICATION_INCONCLUSIVE, _summary(doubt))
    return doubt is None


def _evaluate_traffic(state: RolloutState, monitoring: Monitoring) -> bool:
    observed, stage, observation = state.observed, monitoring.stage, state.observed.observation
    if observation is None:
        return False
    state.update(evidence=observation.evidence, achieved_weight=observation.achieved_weight)
    if (gap := _failure_gap(observation.evidence)) is not None:
        state.update(stable_is_failing=gap > _MOST or None)
    analysis = evaluate(observation.evidence, stage)
    step, message = "Shadow" if stage.mode is AnalysisMode.SHADOW else "Analysis", _whole(analysis.message)
    if analysis.result is Result.FAIL:
        failure = Finding(code=Code(f"{step}Failed"), message=message, fix="")
        is_cure = stage.mode is not AnalysisMode.SHADOW and state.replaces_broken_build
        if not is_cure:
            _fail(state, monitoring.target.revision, analysis.checks, failure)
        elif blame.assign(state, monitoring.target.revision, analysis.checks, failure):
            _pause(state, Code.ANALYSIS_INCONCLUSIVE, f"{message} But the old build is broken.")
        return False
    if stage.mode is AnalysisMode.WATCH:
        return False
    is_down = old_pods(observed, monitoring.stable.revision) is not OldPods.EXPECTED
    if stage.mode is AnalysisMode.SHADOW and stage.verified and is_down and monitoring.target.revision.ready:
        state.record([_NOTHING_TO_COPY])  # Waiting out the step would only prolong the outage.
        return True
    state.record(analysis.checks)
    if analysis.locks_clients_out:
        fix = "The old pods serve meanwhile. Give clients the new key and `retry`, or use `promote --full`."
        state.update(
            pause=Finding(code=Code.CLIENTS_UNAUTHORIZED, severity=Severity.WARNING, message=message, fix=fix)
        )
    elif analysis.result is Result.INCONCLUSIVE:
        _pause(state, Code(f"{step}Inconclusive"), message)
    elif monitoring.target.revision.ready and observation.error != NO_NEW_POD:  # Loading is no error.
        state.check_error = message if analysis.result is Result.ERROR else observation.error
    return analysis.result is Result.PASS


def _failure_gap(evidence: Evidence) -> float | None:
    """How much larger the old build's share of failed requests is, once both have had a few in this step."""
    served = []
    for requests in (evidence.stable.requests, evidence.target.requests):
        if (total := requests.answered + requests.refused) < _FEWEST_REQUESTS:
            return None
        served.append(min(1, requests.finished / total))
    return served[1] - served[0]


def _fail(state: RolloutState, target: RevisionState, checks: Sequence[Check], failure: Finding) -> None:
    if failure_of_build := blame.assign(state, target, checks, failure):
        state.roll_back(failure_of_build)


def _pause(state: RolloutState, code: str, message: str) -> None:
    if state.current.pause is None:
        fix = "Decide with `promote` or `abort`, or repeat the step with `retry`."
        state.update(pause=Finding(code=code, severity=Severity.WARNING, message=message, fix=fix))


def _first(checks: Sequence[Check], result: Result) -> Check | None:
    return next((check for check in checks if check.result is result), None)


def _summary(check: Check) -> str:
    figures = f" (old {check.stable or '-'}, new {check.target})" if check.target else ""
    return f"{check.name}{figures}: {check.message}"


def _whole(sentence: str) -> str:
    return f"{sentence.rstrip('.')}."
