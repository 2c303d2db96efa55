"""Whether a status already reflects what was last asked of the operator."""

from vllm_fleet.api.commands import Command, read_command
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.migration import CUDAMigration

Steered = VLLMDeployment | CUDAMigration


def is_behind_spec(steered: Steered) -> bool:
    return steered.status.observed_generation < steered.metadata.generation


def queued_command(steered: Steered) -> Command | None:
    """The command that the operator has yet to answer."""
    try:
        command = read_command(steered.metadata.annotations)
    except ValueError:
        return None
    answer = steered.status.last_command
    return None if command and answer and answer.id == command.id else command


def awaiting(steered: Steered) -> str | None:
    """What the operator has yet to see."""
    if is_behind_spec(steered):
        return "the latest edit"
    command = queued_command(steered)
    return f"the command {command.action}" if command else None
