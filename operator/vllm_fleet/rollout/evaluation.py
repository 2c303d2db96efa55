"""Turns the evidence about a new revision into a pass, a pause, a try on another node, or a rollback."""

from collections.abc import Sequence

from vllm_fleet.api.checks import Check, Result
from vllm_fleet.api.codes import Code
from vllm_fleet.api.evidence import Evidence
from vllm_fleet.api.findings import Finding, Severity
from vllm_fleet.api.status import Phase
from vllm_fleet.cluster.pods import Pod
from vllm_fleet.rollout.analysis import evaluate
from vllm_fleet.rollout.analysis.observer import NO_NEW_POD
from vllm_fleet.rollout.analysis.stage import AnalysisMode
from vllm_fleet.rollout.due_checks import Monitoring, due_monitoring, old_pods
from vllm_fleet.rollout.health import Health
from vllm_fleet.rollout.input import RevisionState, RolloutInput
from vllm_fleet.rollout.nodes import blame
from vllm_fleet.rollout.nodes.exclusions import is_misplaced
from vllm_fleet.rollout.old_pods import OldPods
from vllm_fleet.rollout.state import RolloutState

_MOST = 0.5
_FEWEST_REQUESTS = 5
_NOTHING_TO_COPY = Check(
    name="shadow", result=Result.SKIPPED, message="No old pod is left to copy requests from."
)


def weigh_evidence(progress: RolloutState) -> bool:
    """Rolls back on a failure, even while the rollout is held. Returns whether the step's checks passed."""
    target = progress.target
    assert target
    if crashed := next((pod for pod in target.pods if _condemns(progress, target, pod)), None):
        assert crashed.trouble
        why = (
            f"It has restarted {crashed.restarts} times."
            if crashed.crash_loops
            else "No other node is eligible."
        )
        failure = _failure(crashed.trouble, f"{crashed.trouble.message} {why}")
        progress.record([Check(name="startup", result=Result.FAIL, message=str(failure))])
        progress.roll_back(blame.with_nodes(progress, target, crashed.node, failure))
        return False
    if progress.moved:
        return False
    monitoring = due_monitoring(progress)
    has_passed = monitoring is not None and _weigh_traffic(progress, monitoring)
    if progress.target and not progress.moved and progress.step and progress.step.verify:
        return _weigh_verification(progress, target, progress.world.verification)
    return has_passed


def weigh_promoted(progress: RolloutState) -> Health | None:
    """Within keepPrevious a build still goes back. If it cannot, the result says why."""
    world, stable, previous = progress.world, progress.stable, progress.previous
    if not (stable and previous) or (failure := _failure_since_promotion(progress, stable, previous)) is None:
        return None
    if progress.promotion and progress.promotion.previous_is_broken and stable.ready:
        why_not = "The previous revision was broken, so it stays. `abort` goes back all the same."
    elif obstacle := progress.obstacle_to_return(previous):
        why_not = f"It cannot be rolled back. {obstacle}"
    elif stable is world.wanted and _is_down_for_its_nodes(world, stable):
        progress.start_over(failure)
        return None
    else:
        progress.roll_back(failure)
        return None
    return Health(Phase.DEGRADED, failure.code, f"{failure} {why_not}")


def _failure_since_promotion(
    progress: RolloutState, stable: RevisionState, previous: RevisionState
) -> Finding | None:
    world = progress.world
    crashed = [pod.trouble for pod in stable.pods if pod.crash_loops and pod.trouble]
    if previous.ready and crashed and 2 * len(crashed) >= world.spec.replicas:
        message = f"After its promotion, {len(crashed)} of its pods crash-looped. {crashed[0].message}"
        return _failure(crashed[0], message)
    monitoring = due_monitoring(progress)
    if not (monitoring and world.observation and progress.promotion) or progress.moved:
        return None
    progress.promotion = progress.promotion.model_copy(update={"evidence": world.observation.evidence})
    analysis = evaluate(world.observation.evidence, monitoring.stage)
    if analysis.result is not Result.FAIL:
        new = world.observation.evidence.target
        doubts = {"errorRate": new.clients.unproven, "restarts": new.restarts}
        progress.record(check for check in analysis.checks if doubts.get(check.name))
        return None
    message = f"After its promotion: {_whole(analysis.message)}"
    return blame.assign(
        progress, stable, analysis.checks, Finding(code=Code.ANALYSIS_FAILED, message=message, fix="")
    )


def _is_down_for_its_nodes(world: RolloutInput, revision: RevisionState) -> bool:
    """Half of its pods crash-loop, but not without those whose node is at fault."""
    by_node = [bool(pod.crash and pod.crash.is_node_fault) for pod in revision.pods if pod.crash_loops]
    return 2 * by_node.count(False) < world.spec.replicas <= 2 * len(by_node)


def _condemns(progress: RolloutState, target: RevisionState, pod: Pod) -> bool:
    """A crash that its class of node is to blame for counts only once no other is left. One node's never."""
    if pod.crash and pod.crash.is_node_fault:
        return False
    if is_misplaced(progress.world, target, pod, progress.learned):
        return not target.resolved.has_eligible_node and pod.node not in target.suspected_nodes
    return pod.crash_loops


def _failure(crash: Finding, message: str) -> Finding:
    """With no known cause the fix is to read the log, which the rollback deletes."""
    return Finding(code=crash.code, message=message, fix="" if crash.code == Code.POD_CRASHED else crash.fix)


def _weigh_verification(
    progress: RolloutState, target: RevisionState, checks: Sequence[Check] | None
) -> bool:
    if not checks:
        return False
    if failed := _first(checks, Result.FAIL):
        _fail(
            progress, target, checks, Finding(code=Code.VERIFICATION_FAILED, message=_summary(failed), fix="")
        )
        return False
    progress.record(checks)
    if error := _first(checks, Result.ERROR):
        progress.check_error = f"{error.name}: {error.message}"
        return False
    if doubt := _first(checks, Result.INCONCLUSIVE):
        _pause(progress, Code.VERIFICATION_INCONCLUSIVE, _summary(doubt))
    return doubt is None


def _weigh_traffic(progress: RolloutState, monitoring: Monitoring) -> bool:
    world, stage, observation = progress.world, monitoring.stage, progress.world.observation
    if observation is None:
        return False
    progress.update(evidence=observation.evidence, achieved_weight=observation.achieved_weight)
    if (gap := _failure_gap(observation.evidence)) is not None:
        progress.update(stable_is_failing=gap > _MOST or None)
    analysis = evaluate(observation.evidence, stage)
    step, message = "Shadow" if stage.mode is AnalysisMode.SHADOW else "Analysis", _whole(analysis.message)
    if analysis.result is Result.FAIL:
        failure = Finding(code=Code(f"{step}Failed"), message=message, fix="")
        is_cure = stage.mode is not AnalysisMode.SHADOW and progress.replaces_broken_build
        if not is_cure:
            _fail(progress, monitoring.target.revision, analysis.checks, failure)
        elif blame.assign(progress, monitoring.target.revision, analysis.checks, failure):
            _pause(progress, Code.ANALYSIS_INCONCLUSIVE, f"{message} But the old build is broken.")
        return False
    if stage.mode is AnalysisMode.WATCH:
        return False
    is_down = old_pods(world, monitoring.stable.revision) is not OldPods.EXPECTED
    if stage.mode is AnalysisMode.SHADOW and stage.verified and is_down and monitoring.target.revision.ready:
        progress.record([_NOTHING_TO_COPY])  # Waiting out the step would only prolong the outage.
        return True
    progress.record(analysis.checks)
    if analysis.locks_clients_out:
        fix = "The old pods serve meanwhile. Give clients the new key and `retry`, or use `promote --full`."
        progress.update(
            pause=Finding(code=Code.CLIENTS_UNAUTHORIZED, severity=Severity.WARNING, message=message, fix=fix)
        )
    elif analysis.result is Result.INCONCLUSIVE:
        _pause(progress, Code(f"{step}Inconclusive"), message)
    elif monitoring.target.revision.ready and observation.error != NO_NEW_POD:  # Loading is no error.
        progress.check_error = message if analysis.result is Result.ERROR else observation.error
    return analysis.result is Result.PASS


def _failure_gap(evidence: Evidence) -> float | None:
    """How much larger the old build's share of failed requests is, once both have had a few in this step."""
    served = []
    for requests in (evidence.stable.requests, evidence.target.requests):
        if (total := requests.answered + requests.refused) < _FEWEST_REQUESTS:
            return None
        served.append(min(1, requests.finished / total))
    return served[1] - served[0]


def _fail(progress: RolloutState, target: RevisionState, checks: Sequence[Check], failure: Finding) -> None:
    if failure_of_build := blame.assign(progress, target, checks, failure):
        progress.roll_back(failure_of_build)


def _pause(progress: RolloutState, code: str, message: str) -> None:
    if progress.current.pause is None:
        fix = "Decide with `promote` or `abort`, or repeat the step with `retry`."
        progress.update(pause=Finding(code=code, severity=Severity.WARNING, message=message, fix=fix))


def _first(checks: Sequence[Check], result: Result) -> Check | None:
    return next((check for check in checks if check.result is result), None)


def _summary(check: Check) -> str:
    figures = f" (old {check.stable or '-'}, new {check.target})" if check.target else ""
    return f"{check.name}{figures}: {check.message}"


def _whole(sentence: str) -> str:
    return f"{sentence.rstrip('.')}."
