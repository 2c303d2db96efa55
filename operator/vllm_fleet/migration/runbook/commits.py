"""What Git lacks of a migration: the patches that move the specs, or those that take them back."""

from collections.abc import Iterable, Iterator
from typing import Literal

from vllm_fleet.api.base import Manifest, Model
from vllm_fleet.api.migration import CUDAMigration
from vllm_fleet.api.migration_status import Member
from vllm_fleet.api.names import API_VERSION
from vllm_fleet.migration.edits import edited_fields
from vllm_fleet.migration.patches import combined, part_at, patched
from vllm_fleet.migration.redaction import restored
from vllm_fleet.migration.rules import Change, stored
from vllm_fleet.migration.snapshot import ClusterSnapshot, DeploymentView
from vllm_fleet.migration.tracking import missing_commit


class Commit(Model):
    namespace: str
    name: str
    action: Literal["Patch", "Revert"]
    patch: Manifest
    """For kustomize, or for `kubectl patch --type=merge`. A list is replaced whole, and null removes."""


def commits(
    migration: CUDAMigration, members: Iterable[Member], snapshot: ClusterSnapshot
) -> Iterator[Commit]:
    for member in members:
        view = snapshot.deployments.get(member.key)
        if view is None:
            continue
        action: str | None = member.commit
        if not member.state.has_started:
            action = missing_commit(member, view.deployment, migration.spec, migration.status.course)
        if action:
            patch = {
                "apiVersion": API_VERSION,
                "kind": "VLLMDeployment",
                "metadata": {"name": member.name, "namespace": member.namespace},
                "spec": _whole_patch(member, view) if action == "Patch" else restored(member, view).revert,
            }
            yield Commit(namespace=member.namespace, name=member.name, action=action, patch=patch)


def _whole_patch(member: Member, view: DeploymentView) -> Manifest:
    """With each list that the edits concern, since Git may lack what the live spec has already."""
    spec = stored(view.deployment.spec)
    patch = Change.of(member).patch_for(spec)
    for field in edited_fields(member.edits):
        patch = combined(patch, part_at(patched(spec, patch), field, default=[]))
    return patch
