"""What the operator has yet to answer, and which revision a command is for."""

from contextlib import suppress

from vllm_fleet.api.commands import Action, Command, unanswered_command
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.migration import CUDAMigration
from vllm_fleet.api.status import Status

Steered = VLLMDeployment | CUDAMigration


def pending_command(steered: Steered) -> Command | None:
    """The command that status has yet to answer, if it is well formed."""
    with suppress(ValueError):
        return unanswered_command(steered.metadata.annotations, steered.status.last_command)
    return None


def is_behind_spec(steered: Steered) -> bool:
    return steered.status.observed_generation < steered.metadata.generation


def awaiting(steered: Steered) -> str | None:
    """What the operator has yet to see."""
    if is_behind_spec(steered):
        return "the latest edit"
    command = pending_command(steered)
    return f"the command {command.action}" if command else None


def is_current(steered: Steered) -> bool:
    """Whether its status answers all that has been written to it."""
    is_observed = steered.status.observed_generation == steered.metadata.generation
    return is_observed and pending_command(steered) is None


def revision_for(action: Action, status: Status) -> str | None:
    """None if the command has nothing to act on."""
    if status.target:
        return status.target.revision
    is_paused = status.promotion and status.promotion.pause
    applies = {Action.ABORT: status.previous, Action.RETRY: status.learned, Action.PROMOTE: is_paused}
    return status.stable.revision if applies.get(action) and status.stable else None


def last_good_revision(status: Status) -> str | None:
    """The newest that was promoted, other than the stable one."""
    promoted = (entry.revision for entry in reversed(status.history) if entry.outcome == "Promoted")
    return next((each for each in promoted if status.stable and each != status.stable.revision), None)
