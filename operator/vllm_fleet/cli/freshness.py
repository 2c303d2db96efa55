"""Whether a status already reflects what was last asked of the operator."""

from vllm_fleet.api.commands import pending_command
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.migration import CUDAMigration

Steered = VLLMDeployment | CUDAMigration


def is_behind_spec(steered: Steered) -> bool:
    return steered.status.observed_generation < steered.metadata.generation


def awaiting(steered: Steered) -> str | None:
    """What the operator has yet to see."""
    if is_behind_spec(steered):
        return "the latest edit"
    command = pending_command(steered.metadata.annotations, steered.status.last_command)
    return f"the command {command.action}" if command else None
