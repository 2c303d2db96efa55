"""Turns the evidence about a new revision into a pass, a pause or a rollback."""

from collections.abc import Sequence

from vllm_fleet.api.checks import Check, Result
from vllm_fleet.api.findings import Finding, Severity
from vllm_fleet.rollout.analysis import rule
from vllm_fleet.rollout.learning import is_misplaced
from vllm_fleet.rollout.pods import Pod
from vllm_fleet.rollout.probes import analysis_in_force
from vllm_fleet.rollout.progress import Progress
from vllm_fleet.rollout.troubles import CRASHED
from vllm_fleet.rollout.world import RevisionState


def weigh_evidence(progress: Progress) -> bool:
    """Rolls back on a failure, even while the rollout is held. Returns whether the step's checks passed."""
    assert progress.target
    if crashed := next(
        (pod for pod in progress.target.pods if _condemns(progress, progress.target, pod)), None
    ):
        assert crashed.trouble
        why = (
            f"It has restarted {crashed.restarts} times."
            if crashed.crash_loops
            else "No other node is eligible."
        )
        failure = _failure(crashed.trouble, f"{crashed.trouble.message} {why}")
        progress.record([Check(name="startup", result=Result.FAIL, message=str(failure))])
        progress.roll_back(failure)
        return False
    if progress.moved:
        return False
    if progress.step and progress.step.verify:
        return _weigh_verification(progress, progress.world.verification)
    return _weigh_analysis(progress)


def weigh_promoted(progress: Progress) -> None:
    """While the old pods are warm, a build that most of its pods crash on still goes back."""
    stable, previous = progress.stable, progress.previous
    crashed = [pod.trouble for pod in stable.pods if pod.crash_loops and pod.trouble] if stable else []
    if previous and previous.ready and crashed and 2 * len(crashed) >= progress.world.spec.replicas:
        message = f"After its promotion, {len(crashed)} of its pods crash-looped. {crashed[0].message}"
        progress.roll_back(_failure(crashed[0], message))


def _condemns(progress: Progress, target: RevisionState, pod: Pod) -> bool:
    """A crash that its node is to blame for counts against the build only once no other node is left."""
    if is_misplaced(progress.world, target, pod, progress.learned):
        return not target.blueprint.has_eligible_node
    return pod.crash_loops


def _failure(crash: Finding, message: str) -> Finding:
    """With no known cause the fix is to read the log, which the rollback deletes."""
    return Finding(code=crash.code, message=message, fix="" if crash.code == CRASHED else crash.fix)


def _weigh_verification(progress: Progress, checks: Sequence[Check] | None) -> bool:
    if not checks:
        return False
    progress.record(checks)
    for result in (Result.FAIL, Result.ERROR, Result.INCONCLUSIVE):
        if worst := next((check for check in checks if check.result is result), None):
            _act_on(progress, result, "Verification", _summary(worst))
            return False
    return True


def _weigh_analysis(progress: Progress) -> bool:
    world, analysis = progress.world, analysis_in_force(progress)
    if world.observation is None:
        return False
    progress.update(achieved_weight=world.observation.achieved_weight)
    if analysis is None:
        return False
    ruling = rule(world.observation.evidence, analysis, world.spec.rollout.thresholds)
    progress.update(evidence=world.observation.evidence)
    progress.record(ruling.checks)
    if ruling.result is Result.FAIL or (progress.step and progress.step.analyze):
        _act_on(progress, ruling.result, "Analysis", f"{ruling.message.rstrip('.')}.")
    return ruling.result is Result.PASS


def _act_on(progress: Progress, result: Result, stage: str, message: str) -> None:
    if result is Result.FAIL:
        progress.roll_back(Finding(code=f"{stage}Failed", message=message, fix=""))
    elif result is Result.INCONCLUSIVE and progress.current.pause is None:
        fix = "Decide with `promote` or `abort`, or repeat the step with `retry`."
        pause = Finding(code=f"{stage}Inconclusive", severity=Severity.WARNING, message=message, fix=fix)
        progress.update(pause=pause)


def _summary(check: Check) -> str:
    figures = f" (old {check.stable or '-'}, new {check.target})" if check.target else ""
    return f"{check.name}{figures}: {check.message}"
