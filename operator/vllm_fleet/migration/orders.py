"""The writes with which a migration moves a deployment, or sends it back. Each is one merge patch."""

from typing import Literal

from pydantic import ValidationError

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.commands import COMMAND_ANNOTATION, Action, Command
from vllm_fleet.api.deployment import Spec, VLLMDeployment
from vllm_fleet.api.findings import Verdict
from vllm_fleet.api.migration import CUDAMigration, MigrationSpec
from vllm_fleet.api.migration_status import ORDER_ANNOTATION, Member, Order
from vllm_fleet.compat.images.reference import ImageReference
from vllm_fleet.manifests.metadata import fingerprint
from vllm_fleet.manifests.revision import Revision
from vllm_fleet.migration.patches import patched
from vllm_fleet.migration.rules import Change, stored


def is_delivered(member: Member, deployment: VLLMDeployment) -> bool:
    return member.order is None or deployment.metadata.annotations.get(ORDER_ANNOTATION) == member.order.id


def has_had_an_order(deployment: VLLMDeployment, migration: CUDAMigration) -> bool:
    last = deployment.metadata.annotations.get(ORDER_ANNOTATION, "")
    return last.rpartition("-")[0] == migration.metadata.name[:50]


def new_order(migration: CUDAMigration, action: Literal["Move", "Return"]) -> Order:
    metadata = migration.metadata
    stamp = fingerprint([metadata.uid, metadata.resource_version])
    return Order(id=f"{metadata.name[:50]}-{stamp}", action=action)


def delivery(spec: MigrationSpec, member: Member, deployment: VLLMDeployment) -> Manifest:
    """The annotation travels with the change, so a spec that lacks the change later has been reverted."""
    assert member.order
    order, edits_spec, rollout = member.order, spec.spec_changes == "Patch", deployment.status.rollout
    change, command = member.revert, None
    if order.action == "Move":
        change = Change.of(member).patch_for(stored(deployment.spec))
        if rollout and rollout.failure:
            command = Command(id=order.id, action=Action.RETRY, revision=rollout.revision)
    elif edits_spec and not _restores_the_revision(member, deployment):
        change = _with_recorded_digest(member)
    elif member.before.revision:
        action = Action.UNDO if edits_spec else Action.ROLL_BACK
        command = Command(id=order.id, action=action, revision=member.before.revision)
    annotations = {ORDER_ANNOTATION: order.id}
    if command:
        annotations[COMMAND_ANNOTATION] = command.model_dump_json(by_alias=True)
    metadata = {"resourceVersion": deployment.metadata.resource_version, "annotations": annotations}
    return {"metadata": metadata} | ({"spec": change} if edits_spec else {})


def _restores_the_revision(member: Member, deployment: VLLMDeployment) -> bool:
    """Not if other fields of the pod have been edited since."""
    try:
        spec = Spec.model_validate(patched(stored(deployment.spec), member.revert))
    except ValidationError:
        return False
    return any(Revision(spec, mode).hash == member.before.revision for mode in Verdict)


def _with_recorded_digest(member: Member) -> Manifest:
    """A revision that has never run would look its tag up anew, and the tag may have moved."""
    image, digest = member.revert.get("image"), member.before.digest
    return member.revert | ({"image": ImageReference.parse(image).pinned(digest)} if image and digest else {})
