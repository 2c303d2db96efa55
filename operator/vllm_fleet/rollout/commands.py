"""Carries out a person's command, or says why not."""

from vllm_fleet.api.codes import Code
from vllm_fleet.api.commands import COMMAND_ANNOTATION, Acknowledgement, Action, Command, read_command
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.findings import Finding, Severity
from vllm_fleet.api.lessons import Lesson
from vllm_fleet.manifests.metadata import fingerprint
from vllm_fleet.rollout.state import RolloutState

PAUSED_BY_COMMAND = Finding(
    code=Code.PAUSED_BY_COMMAND,
    severity=Severity.WARNING,
    message="Paused by a command.",
    fix="Go on with `promote`.",
)
_ABORTED = Finding(code=Code.ABORTED, message="The rollout was aborted by a command.", fix="")
_SENT_BACK = Finding(code=Code.UNDONE, message="A command asked for the earlier revision.", fix="")


class _Refused(Exception):
    pass


def pending_command(deployment: VLLMDeployment) -> Command | None:
    """The command that status has yet to answer, if it is well formed."""
    try:
        command = read_command(deployment.metadata.annotations)
    except ValueError:
        return None
    answered = deployment.status.last_command
    return None if command is None or (answered and answered.id == command.id) else command


def recalled_revisions(deployment: VLLMDeployment) -> set[str]:
    """What a pending `rollBack` needs in the World, though neither the spec nor status names it."""
    command = pending_command(deployment)
    return {command.revision} if command and command.action is Action.ROLL_BACK else set()


def lessons_in_force(deployment: VLLMDeployment) -> list[Lesson]:
    """None once a `retry` has come, so that the decision which obeys it already sees the nodes as open."""
    command = pending_command(deployment)
    return [] if command and _forgets(deployment, command) else deployment.status.learned or []


def _forgets(deployment: VLLMDeployment, command: Command) -> bool:
    status = deployment.status
    is_current = any(each and each.revision == command.revision for each in (status.stable, status.target))
    return command.action is Action.RETRY and is_current and bool(status.learned)


def obey(progress: RolloutState) -> None:
    deployment = progress.world.deployment
    try:
        read_command(deployment.metadata.annotations)
    except ValueError as error:
        stamp = fingerprint(deployment.metadata.annotations[COMMAND_ANNOTATION])
        progress.last_command = Acknowledgement(id=stamp, accepted=False, message=str(error))
    if (command := pending_command(deployment)) is None:
        return
    try:
        accepted, message = True, _HANDLERS[command.action](progress, command)
    except _Refused as refusal:
        accepted, message = False, str(refusal)
    progress.last_command = Acknowledgement(id=command.id, accepted=accepted, message=message)


def _require_rollout(progress: RolloutState, command: Command) -> None:
    if progress.target is None or progress.target.hash != command.revision:
        raise _Refused(f"No rollout of revision {command.revision} is under way.")
    if progress.stable is None:
        raise _Refused("This is the first install, which has no steps and nothing to go back to.")


def _require_unpaused(progress: RolloutState) -> None:
    if progress.world.spec.rollout.paused:
        raise _Refused("spec.rollout.paused is true; set it to false to go on.")
    if (direction := progress.world.direction) and direction.signal == "Pause":
        raise _Refused(f"The CUDAMigration {direction.migration} is paused; promote that to go on.")


def _is_paused_from_outside(progress: RolloutState) -> bool:
    pause = progress.current.pause
    return pause is not None and pause.code in (PAUSED_BY_COMMAND.code, Code.PAUSED_BY_MIGRATION)


def _is_inconclusive(progress: RolloutState) -> bool:
    return progress.current.pause is not None and not _is_paused_from_outside(progress)


def _pause(progress: RolloutState, command: Command) -> str:
    _require_rollout(progress, command)
    progress.update(pause=progress.current.pause or PAUSED_BY_COMMAND)
    return f"Paused at {progress.current.weight}%."


def _promote(progress: RolloutState, command: Command) -> str:
    _require_unpaused(progress)
    held_by, wanted = progress.held_by, progress.world.wanted
    if held_by and wanted and wanted.hash == command.revision:
        progress.held_by = held_by.model_copy(update={"released": True})
        return f"Starting without waiting for the CUDAMigration {held_by.migration}."
    _require_rollout(progress, command)
    step, was_paused = progress.step, _is_paused_from_outside(progress)
    if was_paused and not (step and step.pause):
        progress.update(pause=None)
        return "Resumed."
    if step is None:
        raise _Refused("No step is left: the rollout is already moving to 100%.")
    if _is_inconclusive(progress):
        progress.forget_new_pods()  # Or the doubt that a person has just overruled would pause the next step.
    progress.go_to(progress.current.step + 1)
    return f"Moved past the step: {step}."


def _promote_full(progress: RolloutState, command: Command) -> str:
    _require_unpaused(progress)
    _require_rollout(progress, command)
    progress.skip_steps()
    return "Skipped the remaining steps."


def _abort(progress: RolloutState, command: Command) -> str:
    if progress.target is None and progress.stable and progress.stable.hash == command.revision:
        if progress.previous is None:
            raise _Refused("The rollout is over, and spec.rollout.keepPrevious has passed. Use `undo`.")
    else:
        _require_rollout(progress, command)
    progress.roll_back(_ABORTED)
    assert progress.stable
    return f"Rolling back to revision {progress.stable.hash}."


def _retry(progress: RolloutState, command: Command) -> str:
    forgotten = ""
    if _forgets(progress.world.deployment, command):
        progress.learned = []
        forgotten = " Its pods may again use the nodes on which they crashed."
    if progress.failure and progress.current.revision == command.revision:
        progress.rollout = None
        return f"Trying revision {command.revision} again.{forgotten}"
    if forgotten and (progress.target is None or not _is_inconclusive(progress)):
        return forgotten.strip()
    _require_rollout(progress, command)
    if not (_is_inconclusive(progress) or progress.world.status.reason == Code.CHECK_ERROR):
        raise _Refused("The rollout has been neither rolled back nor found inconclusive.")
    progress.forget_new_pods()
    progress.go_to(progress.current.step)
    return f"Repeating the step: {progress.step}.{forgotten}"


def _undo(progress: RolloutState, command: Command) -> str:
    wanted = progress.world.wanted
    if wanted is None or wanted.hash != command.revision:
        raise _Refused(f"The spec does not ask for revision {command.revision}.")
    if progress.failure and progress.current.revision == command.revision:
        progress.rollout = None
    progress.returning_to = command.revision
    return f"Returning to revision {command.revision}."


def _roll_back(progress: RolloutState, command: Command) -> str:
    """`undo` for a spec that is not ours to edit."""
    world, stable = progress.world, progress.stable
    revision, wanted = world.revisions.get(command.revision), world.wanted
    if revision is None or stable is None:
        raise _Refused(f"There is no record of revision {command.revision}.")
    if wanted is None:
        raise _Refused("The spec has no revision yet.")
    if wanted is revision:
        return _undo(progress, command)
    if revision is not stable and (obstacle := progress.obstacle_to_return(revision)):
        raise _Refused(str(obstacle))
    if not (progress.failure and revision is stable):
        progress.fall_back(revision, wanted, _SENT_BACK)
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
