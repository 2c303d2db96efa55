"""Judges a promoted revision while the previous one is kept: it stays, is paused, or goes back."""

from vllm_fleet.api.checks import Check, Result
from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding, Severity
from vllm_fleet.api.status import Phase
from vllm_fleet.rollout.analysis import AnalysisResult, evaluate
from vllm_fleet.rollout.due_checks import due_monitoring, due_verification
from vllm_fleet.rollout.evaluation import crash_failure, first, summary, verification_checks
from vllm_fleet.rollout.evictions import evictions
from vllm_fleet.rollout.gpu_models import awaits_second_node, note_untried_gpu_model, passes_on_gpu_model
from vllm_fleet.rollout.health import Health
from vllm_fleet.rollout.input import RevisionState, RolloutInput
from vllm_fleet.rollout.nodes import blame
from vllm_fleet.rollout.nodes.exclusions import is_only_node_and_proven, may_be_its_node
from vllm_fleet.rollout.state import VERIFICATION_PAUSES, RolloutState
from vllm_fleet.util.text import as_sentence

_EVIDENCE = "evidence"


def evaluate_promoted(state: RolloutState) -> Health | None:
    """Within keepPrevious a build still goes back. If it cannot, the result says why."""
    observed, stable, previous = state.observed, state.stable, state.previous
    if not (stable and previous) or (failure := _failure_since_promotion(state, stable, previous)) is None:
        return None
    if state.previous_is_broken and stable.ready:
        why_not = "The previous revision was broken, so it stays. `abort` goes back all the same."
    elif obstacle := state.obstacle_to_return(previous, from_failure=True):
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
    # Not so if the crashed pods were to replace others that still serve.
    is_short = len(stable.ready) < observed.spec.replicas
    if previous.ready and crashed and is_short and 2 * len(crashed) >= observed.spec.replicas:
        message = f"After its promotion, {len(crashed)} of its pods crash-looped. {crashed[0].message}"
        return crash_failure(crashed[0], message)
    monitoring = due_monitoring(state)
    if not (monitoring and observed.observation and state.promotion) or state.moved:
        return None
    state.update_promotion(evidence=observed.observation.evidence)
    if (evicted := evictions(state, monitoring)) and evicted.result is Result.FAIL:
        return _blamed(state, stable, [evicted], summary(evicted))
    analysis = evaluate(observed.observation.evidence, monitoring.stage)
    if analysis.result is Result.FAIL:
        return _blamed(state, stable, analysis.checks, analysis.message)
    if due := due_verification(state):
        checks = verification_checks(state)
        state.update_promotion(doubted_gpu_model=observed.gpu_model(due.target.pods[0]))
        if failed := first(checks, Result.FAIL):
            failure = _blamed(state, stable, checks, summary(failed), Code.VERIFICATION_FAILED)
            return None if failure and awaits_second_node(state, due, failed, failure) else failure
        if not passes_on_gpu_model(state, due, checks):
            return None
    if analysis.result is Result.ERROR:
        _note_error(state, analysis)
    else:
        _note_doubts(state, analysis)
    note_untried_gpu_model(state, stable)
    return None


def _blamed(
    state: RolloutState,
    stable: RevisionState,
    checks: list[Check],
    found: str,
    code: Code = Code.ANALYSIS_FAILED,
) -> Finding | None:
    failure = Finding(code=code, message=f"After its promotion: {as_sentence(found)}", fix="")
    return blame.assign(state, stable, checks, failure)


def _note_error(state: RolloutState, analysis: AnalysisResult) -> None:
    """The pods keep their failures, so only an error that lasts to the end of keepPrevious needs a person."""
    assert state.promotion
    if state.promotion.is_accepted or not any(step.has_checks for step in state.steps):
        return  # Without checks, the operator need not be able to reach the pods.
    state.record([Check(name=_EVIDENCE, result=Result.ERROR, message=analysis.message)])
    if state.now >= state.previous_expiry and not state.promotion.pause:
        pause = Finding(
            code=Code.CHECK_ERROR,
            severity=Severity.WARNING,
            message=f"After its promotion it cannot be judged: {as_sentence(analysis.message)}",
            fix="The previous revision is kept until it can. Decide with `promote` or `abort`.",
        )
        state.update_promotion(pause=pause)


def _note_doubts(state: RolloutState, analysis: AnalysisResult) -> None:
    """What the last step found stays on record, unless there is something worse to say."""
    promotion = state.promotion
    assert promotion
    if promotion.is_accepted:
        return
    if state.rollout and any(each.name == _EVIDENCE for each in state.current.checks):
        state.update(checks=[each for each in state.current.checks if each.name != _EVIDENCE])
    noted = ["restarts", "errorRate"] if analysis.doubt or not promotion.pause else ["restarts"]
    state.record(each for each in analysis.checks if each.name in noted and each.result is not Result.PASS)
    if promotion.pause and promotion.pause.code in VERIFICATION_PAUSES:
        return  # Time tells nothing about a GPU model that no client reaches.
    keep_previous = state.spec.rollout.keep_previous
    if analysis.doubt:
        pause = Finding(
            code=Code.ANALYSIS_INCONCLUSIVE,
            severity=Severity.WARNING,
            message=f"After its promotion: {as_sentence(analysis.doubt)}",
            fix=f"The previous revision is kept until that has stopped for {keep_previous}."
            " Decide with `promote` or `abort`.",
        )
        state.update_promotion(pause=pause, quiet_since=None)
    elif promotion.pause and promotion.pause.code == Code.CHECK_ERROR:
        state.update_promotion(pause=None)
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
