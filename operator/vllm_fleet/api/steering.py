"""What the operator has yet to answer, and which revision a command is for."""

from collections.abc import Iterable
from contextlib import suppress

from vllm_fleet.api.commands import Action, Command, unanswered_command
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.migration import CUDAMigration
from vllm_fleet.api.status import HistoryEntry, Outcome, Status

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
    is_rolling = status.rollout is not None and status.rollout.finished_at is None
    is_paused = status.promotion and status.promotion.pause and not is_rolling
    if status.stable and is_paused and action in (Action.PROMOTE, Action.ABORT):
        return status.stable.revision
    if status.target:
        return status.target.revision
    applies = (action is Action.ABORT and status.previous) or (action is Action.RETRY and status.learned)
    return status.stable.revision if applies and status.stable else None


def standing_promotions(history: Iterable[HistoryEntry]) -> list[HistoryEntry]:
    """Without those that were taken back while their revision was the stable one."""
    standing: list[HistoryEntry] = []
    for entry in history:
        if entry.outcome == Outcome.PROMOTED:
            standing.append(entry)
        elif standing and standing[-1].revision == entry.revision:
            standing.pop()
    return standing


def last_good_revision(status: Status) -> str | None:
    """The newest that was promoted and not taken back, other than the stable one."""
    promoted = (entry.revision for entry in reversed(standing_promotions(status.history)))
    return next((each for each in promoted if status.stable and each != status.stable.revision), None)
