"""The writes with which a migration moves a deployment, or sends it back. Each is one merge patch."""

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.commands import COMMAND_ANNOTATION, Action, Command
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.migration import MigrationSpec
from vllm_fleet.api.migration_status import ORDER_ANNOTATION, Member
from vllm_fleet.rollout.commands import pending_command


def is_delivered(member: Member, deployment: VLLMDeployment) -> bool:
    return member.order is None or deployment.metadata.annotations.get(ORDER_ANNOTATION) == member.order.id


def is_current(deployment: VLLMDeployment) -> bool:
    """Whether its status answers all that has been written to it."""
    is_observed = deployment.status.observed_generation == deployment.metadata.generation
    return is_observed and pending_command(deployment) is None


def delivery(spec: MigrationSpec, member: Member, deployment: VLLMDeployment) -> Manifest:
    """The annotation travels with the change, so a spec that lacks the change later has been reverted."""
    assert member.order
    order, edits_spec, status = member.order, spec.spec_changes == "Patch", deployment.status
    command = None
    if order.action == "Return" and member.before.revision:
        action = Action.UNDO if edits_spec else Action.ROLL_BACK
        command = Command(id=order.id, action=action, revision=member.before.revision)
    elif order.action == "Move" and status.rollout and status.rollout.failure:
        command = Command(id=order.id, action=Action.RETRY, revision=status.rollout.revision)
    annotations = {ORDER_ANNOTATION: order.id}
    if command:
        annotations[COMMAND_ANNOTATION] = command.model_dump_json(by_alias=True)
    metadata = {"resourceVersion": deployment.metadata.resource_version, "annotations": annotations}
    change = member.patch if order.action == "Move" else member.revert
    return {"metadata": metadata} | ({"spec": change} if edits_spec else {})
