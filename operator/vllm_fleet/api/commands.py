"""Commands to a rollout. One is an annotation that names a revision, and status acknowledges it."""

from collections.abc import Mapping
from enum import StrEnum

from pydantic import Field, ValidationError

from vllm_fleet.api.base import Model
from vllm_fleet.api.names import GROUP

COMMAND_ANNOTATION = f"{GROUP}/command"


class Action(StrEnum):
    PAUSE = "pause"
    PROMOTE = "promote"
    PROMOTE_FULL = "promoteFull"
    ABORT = "abort"
    RETRY = "retry"
    UNDO = "undo"
    ROLL_BACK = "rollBack"


class Command(Model):
    id: str = Field(min_length=1, max_length=64)
    """Any text that the previous command did not use."""
    action: Action
    revision: str = Field(max_length=64)
    """The revision that it is meant for, so that a late command cannot hit the next rollout.
    For undo and rollBack, the one to return to. For a CUDAMigration, its UID."""


class Acknowledgement(Model):
    id: str
    """The command's id."""
    accepted: bool
    """Whether it was carried out."""
    message: str
    """What it did, or why not."""


def read_command(annotations: Mapping[str, str]) -> Command | None:
    """Raises ValueError if there is one and it is malformed."""
    if COMMAND_ANNOTATION not in annotations:
        return None
    try:
        return Command.model_validate_json(annotations[COMMAND_ANNOTATION])
    except ValidationError as error:
        actions = ", ".join(Action)
        raise ValueError(
            f"{COMMAND_ANNOTATION} must be JSON with an id, a revision and an action: {actions}."
        ) from error


def unanswered_command(annotations: Mapping[str, str], answered: Acknowledgement | None) -> Command | None:
    command = read_command(annotations)
    return None if command is None or (answered and answered.id == command.id) else command
