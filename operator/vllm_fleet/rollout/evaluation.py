"""Turns the evidence about a new revision into a pass, a pause, a try on another node, or a rollback."""

from collections.abc import Sequence

from vllm_fleet.api.checks import Check, Result
from vllm_fleet.api.codes import Code
from vllm_fleet.api.evidence import Evidence
from vllm_fleet.api.findings import Finding, Severity
from vllm_fleet.cluster.pods import PodInfo
from vllm_fleet.rollout.analysis import evaluate
from vllm_fleet.rollout.analysis.observer import NO_NEW_POD
from vllm_fleet.rollout.analysis.stage import AnalysisMode
from vllm_fleet.rollout.due_checks import Monitoring, due_monitoring, due_verification, old_pods
from vllm_fleet.rollout.evictions import evictions
from vllm_fleet.rollout.input import RevisionState
from vllm_fleet.rollout.nodes import blame
from vllm_fleet.rollout.nodes.exclusions import exclusions_of, is_misplaced
from vllm_fleet.rollout.old_pods import OldPods
from vllm_fleet.rollout.state import RolloutState
from vllm_fleet.util.text import as_sentence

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
        failure = crash_failure(crashed.failure, f"{crashed.failure.message} {why}")
        state.record([Check(name="startup", result=Result.FAIL, message=str(failure))])
        state.roll_back(blame.with_nodes(state, target, crashed.node, failure))
        return False
    if state.moved:
        return False
    monitoring = due_monitoring(state)
    if monitoring and (evicted := evictions(state, monitoring)):
        if evicted.result is Result.FAIL:
            failure = Finding(code=Code.ANALYSIS_FAILED, message=summary(evicted), fix="")
            _fail_unless_cure(state, target, [evicted], failure)
            return False
        state.record([evicted])
    has_passed = monitoring is not None and _evaluate_traffic(state, monitoring)
    if state.moved or not (due := due_verification(state)):
        return has_passed
    is_step, made = state.is_verify_step, verification_checks(state)
    if not is_step and (failed := first(made, Result.FAIL)) and failed.node:
        _suspend_for_gpu_model(state, made, failed, due.target.pods[0])
        return False
    if is_verified := _evaluate_verification(state, target, made):
        state.mark_verified(due.target.pods)
    return is_verified and (is_step or has_passed)


def verification_checks(state: RolloutState) -> list[Check]:
    """A later pod replaces no result that it skips, nor the finding that the old build is broken."""
    checks = list(state.observed.verification or ())
    if state.is_verify_step:
        return checks
    cures = {check.name for check in state.current.checks if check.is_cure}
    made = (check for check in checks if check.result is not Result.SKIPPED)
    return [each.model_copy(update={"is_cure": True}) if each.name in cures else each for each in made]


def _suspend_for_gpu_model(state: RolloutState, checks: Sequence[Check], failed: Check, pod: PodInfo) -> None:
    """A try on another node could land on a model that has passed, and so would prove nothing."""
    model = state.observed.gpu_model(pod) or "GPU"
    state.record(checks)
    pause = Finding(
        code=Code.VERIFICATION_FAILED,
        severity=Severity.WARNING,
        message=f"{summary(failed)} The build passed on another GPU model, so either node {pod.node}"
        f" is at fault, or the build is on every {model}.",
        fix="Cordon that node and `retry`, keep the build off those GPUs with spec.placement, or `abort`.",
    )
    state.update(pause=pause)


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


def crash_failure(crash: Finding, message: str) -> Finding:
    """With no known cause the fix is to read the log, which the rollback deletes."""
    return Finding(code=crash.code, message=message, fix="" if crash.code == Code.POD_CRASHED else crash.fix)


def _evaluate_verification(state: RolloutState, target: RevisionState, checks: Sequence[Check]) -> bool:
    if not checks:
        return False
    if failed := first(checks, Result.FAIL):
        _fail(state, target, checks, Finding(code=Code.VERIFICATION_FAILED, message=summary(failed), fix=""))
        return False
    state.record(checks)
    if error := first(checks, Result.ERROR):
        state.check_error = f"{error.name}: {error.message}"
        return False
    if doubt := first(checks, Result.INCONCLUSIVE):
        _pause(state, Code.VERIFICATION_INCONCLUSIVE, summary(doubt))
    return doubt is None


def _evaluate_traffic(state: RolloutState, monitoring: Monitoring) -> bool:
    observed, stage, observation = state.observed, monitoring.stage, state.observed.observation
    if observation is None:
        return False
    state.update(evidence=observation.evidence, achieved_weight=observation.achieved_weight)
    if (gap := _failure_gap(observation.evidence)) is not None:
        state.update(stable_is_failing=gap > _MOST or None)
    analysis = evaluate(observation.evidence, stage)
    step = "Shadow" if stage.mode is AnalysisMode.SHADOW else "Analysis"
    message = as_sentence(analysis.message)
    if analysis.result is Result.FAIL:
        failure = Finding(code=Code(f"{step}Failed"), message=message, fix="")
        fail = _fail if stage.mode is AnalysisMode.SHADOW else _fail_unless_cure
        fail(state, monitoring.target.revision, analysis.checks, failure)
        return False
    if stage.mode is AnalysisMode.WATCH:
        return False
    is_down = old_pods(observed, monitoring.stable.revision) is not OldPods.EXPECTED
    if (
        stage.mode is AnalysisMode.SHADOW
        and state.past_verify
        and is_down
        and monitoring.target.revision.ready
    ):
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


def _fail_unless_cure(
    state: RolloutState, target: RevisionState, checks: Sequence[Check], failure: Finding
) -> None:
    if not state.replaces_broken_build:
        _fail(state, target, checks, failure)
    elif blame.assign(state, target, checks, failure):
        _pause(state, Code.ANALYSIS_INCONCLUSIVE, f"{failure.message} But the old build is broken.")


def _pause(state: RolloutState, code: str, message: str) -> None:
    if state.current.pause is None:
        fix = "Decide with `promote` or `abort`, or repeat the step with `retry`."
        state.update(pause=Finding(code=code, severity=Severity.WARNING, message=message, fix=fix))


def first(checks: Sequence[Check], result: Result) -> Check | None:
    return next((check for check in checks if check.result is result), None)


def summary(check: Check) -> str:
    figures = f" (old {check.stable or '-'}, new {check.target})" if check.target else ""
    return f"{check.name}{figures}: {check.message}"
