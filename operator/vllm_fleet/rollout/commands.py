"""Carries out a person's command, or says why not."""

from collections.abc import Callable, Mapping

from vllm_fleet.api.checks import Result
from vllm_fleet.api.codes import Code
from vllm_fleet.api.commands import (
    COMMAND_ANNOTATION,
    Acknowledgement,
    Action,
    Command,
    unanswered_command,
)
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.exclusions import NodeExclusion
from vllm_fleet.api.findings import Finding, Severity
from vllm_fleet.api.steering import pending_command
from vllm_fleet.manifests.metadata import fingerprint
from vllm_fleet.rollout.state import VERIFICATION_PAUSES, RolloutState
from vllm_fleet.rollout.traffic.target_port import proxy_bypass

PAUSED_BY_COMMAND = Finding(
    code=Code.PAUSED_BY_COMMAND,
    severity=Severity.WARNING,
    message="Paused by a command.",
    fix="Go on with `promote`.",
)
_ABORTED = Finding(code=Code.ABORTED, message="The rollout was aborted by a command.", fix="")
_SENT_BACK = Finding(code=Code.UNDONE, message="A command asked for the earlier revision.", fix="")


class CommandRefused(Exception):
    """Its text goes into the acknowledgement."""


def answer_command(
    annotations: Mapping[str, str], answered: Acknowledgement | None, carry_out: Callable[[Command], str]
) -> Acknowledgement | None:
    """None if there is nothing new to answer. `carry_out` says what it did, or raises CommandRefused."""
    try:
        command = unanswered_command(annotations, answered)
    except ValueError as error:
        stamp = fingerprint(annotations[COMMAND_ANNOTATION])
        return Acknowledgement(id=stamp, accepted=False, message=str(error))
    if command is None:
        return None
    try:
        return Acknowledgement(id=command.id, accepted=True, message=carry_out(command))
    except CommandRefused as refusal:
        return Acknowledgement(id=command.id, accepted=False, message=str(refusal))


def recalled_revisions(deployment: VLLMDeployment) -> set[str]:
    """What a pending `rollBack` needs among the revisions, though neither the spec nor status names it."""
    command = pending_command(deployment)
    return {command.revision} if command and command.action is Action.ROLL_BACK else set()


def exclusions_in_force(deployment: VLLMDeployment) -> list[NodeExclusion]:
    """None once a `retry` has come, so that the decision on it already sees the nodes as open."""
    command = pending_command(deployment)
    return [] if command and _forgets(deployment, command) else deployment.status.learned or []


def _forgets(deployment: VLLMDeployment, command: Command) -> bool:
    status = deployment.status
    is_current = any(each and each.revision == command.revision for each in (status.stable, status.target))
    return command.action is Action.RETRY and is_current and bool(status.learned)


def apply_command(state: RolloutState) -> None:
    annotations, answered = state.observed.deployment.metadata.annotations, state.last_command
    answer = answer_command(annotations, answered, lambda command: _HANDLERS[command.action](state, command))
    state.last_command = answer or answered


def _require_rollout(state: RolloutState, command: Command) -> None:
    if state.target is None or state.target.hash != command.revision:
        raise CommandRefused(f"No rollout of revision {command.revision} is under way.")
    if state.stable is None:
        raise CommandRefused("This is the first install, which has no steps and nothing to go back to.")


def _require_unpaused(state: RolloutState) -> None:
    if state.spec.rollout.paused:
        raise CommandRefused("spec.rollout.paused is true; set it to false to go on.")
    if (direction := state.observed.direction) and direction.signal == "Pause":
        raise CommandRefused(f"The CUDAMigration {direction.migration} is paused; promote that to go on.")


def _is_paused_from_outside(state: RolloutState) -> bool:
    pause = state.current.pause
    return pause is not None and pause.code in (PAUSED_BY_COMMAND.code, Code.PAUSED_BY_MIGRATION)


def _is_inconclusive(state: RolloutState) -> bool:
    is_paused = state.current.pause is not None and not _is_paused_from_outside(state)
    return is_paused or state.current.suspect is not None


def _pause(state: RolloutState, command: Command) -> str:
    _require_rollout(state, command)
    state.update(pause=state.current.pause or PAUSED_BY_COMMAND)
    return f"Paused at {state.current.weight}%."


def _promote(state: RolloutState, command: Command) -> str:
    if state.promotion_pause and state.stable and state.stable.hash == command.revision:
        state.update_promotion(pause=None, quiet_since=None, is_accepted=True)
        return f"Keeping revision {command.revision}."
    _require_unpaused(state)
    held_by, wanted = state.held_by, state.observed.wanted
    if held_by and wanted and wanted.hash == command.revision:
        state.held_by = held_by.model_copy(update={"released": True})
        return f"Starting without waiting for the CUDAMigration {held_by.migration}."
    _require_rollout(state, command)
    step, was_paused = state.step, _is_paused_from_outside(state)
    if was_paused and not (step and step.pause):
        state.update(pause=None)
        return "Resumed."
    if (pause := state.current.pause) and state.is_suspended:
        raise CommandRefused(f"The new pods have been withdrawn. {pause.fix}")
    if _doubts_gpu_model(state):
        state.mark_verified(each.leader for each in state.unverified)
        state.update(pause=None)
        return "Going on without verifying the pods on other GPU models."
    if step is None and pause is None:
        raise CommandRefused("No step is left: the rollout is already moving to 100%.")
    if _is_inconclusive(state):
        if state.is_verify_step and state.target:
            state.mark_verified(each.leader for each in (state.target.ready or state.target.replicas)[:1])
        # Or the doubt that a person has just overruled would pause the next step.
        state.forget_new_pods()
        _forget_evictions(state)
    state.go_to(min(state.current.step + 1, len(state.steps)))
    return f"Moved past the step: {step}." if step else "Resumed."


def _doubts_gpu_model(state: RolloutState) -> bool:
    """Checks that are merely still running are not what a person overrules."""
    pause, checks = state.current.pause, state.observed.verification or ()
    has_error = any(check.result is Result.ERROR for check in checks)
    return not state.is_verify_step and (pause.code in VERIFICATION_PAUSES if pause else has_error)


def _promote_full(state: RolloutState, command: Command) -> str:
    _require_unpaused(state)
    _require_rollout(state, command)
    state.skip_steps()
    return "Skipped the remaining steps."


def _abort(state: RolloutState, command: Command) -> str:
    if state.target is None and state.stable and state.stable.hash == command.revision:
        if state.previous is None:
            raise CommandRefused("The rollout is over, and spec.rollout.keepPrevious has passed. Use `undo`.")
    else:
        _require_rollout(state, command)
    state.roll_back(_ABORTED)
    assert state.stable
    bypass = proxy_bypass(state.observed, state.stable)
    return f"Rolling back to revision {state.stable.hash}. {bypass.message if bypass else ''}".strip()


def _retry(state: RolloutState, command: Command) -> str:
    forgotten = ""
    if _forgets(state.observed.deployment, command):
        state.learned = []
        forgotten = " Its pods may again use the nodes on which they crashed."
    if state.failure and state.current.revision == command.revision:
        state.rollout = None
        return f"Trying revision {command.revision} again.{forgotten}"
    if forgotten and (state.target is None or not _is_inconclusive(state)):
        _forget_evictions(state)
        return forgotten.strip()
    _require_rollout(state, command)
    if not (_is_inconclusive(state) or state.observed.status.reason == Code.CHECK_ERROR):
        raise CommandRefused("The rollout has been neither rolled back nor found inconclusive.")
    _forget_evictions(state)
    state.forget_new_pods()
    state.go_to(state.current.step)
    return f"Repeating the step: {state.step or 'the move to 100%'}.{forgotten}"


def _forget_evictions(state: RolloutState) -> None:
    if state.rollout:
        state.update(retried_at=state.now)


def _undo(state: RolloutState, command: Command) -> str:
    wanted = state.observed.wanted
    if wanted is None or wanted.hash != command.revision:
        raise CommandRefused(f"The spec does not ask for revision {command.revision}.")
    if state.failure and state.current.revision == command.revision:
        state.rollout = None
    state.returning_to = command.revision
    return f"Returning to revision {command.revision}."


def _roll_back(state: RolloutState, command: Command) -> str:
    """`undo` for a spec that is not ours to edit."""
    observed, stable = state.observed, state.stable
    revision, wanted = observed.revisions.get(command.revision), observed.wanted
    if revision is None or stable is None:
        raise CommandRefused(f"There is no record of revision {command.revision}.")
    if wanted is None:
        raise CommandRefused("The spec has no revision yet.")
    if wanted is revision:
        return _undo(state, command)
    obstacle = state.obstacle_to_return(revision) if revision is not stable else None
    if obstacle and (not observed.reopening_pool or obstacle == proxy_bypass(observed, revision)):
        raise CommandRefused(str(obstacle))
    if not (state.failure and revision is stable):
        state.fall_back(revision, wanted, _SENT_BACK)
    return f"Rolling back to revision {revision.hash}."


_HANDLERS = {
    Action.PAUSE: _pause,
    Action.PROMOTE: _promote,
    Action.PROMOTE_FULL: _promote_full,
    Action.ABORT: _abort,
    Action.RETRY: _retry,
    Action.UNDO: _undo,
    Action.ROLL_BACK: _roll_back,
}
