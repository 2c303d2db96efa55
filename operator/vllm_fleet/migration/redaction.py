"""Keeps old values that may be secrets out of a migration's status, which is cluster-wide.

The revision that served has them, in the deployment's own namespace. They are taken out as status is written
and put back as it is read, so decisions see the whole revert.
"""

from vllm_fleet.api.base import Manifest, value_at
from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.migration_status import Member
from vllm_fleet.manifests.revision import Revision, canonical
from vllm_fleet.migration.edits import edited_fields
from vllm_fleet.migration.patches import combined, part_at, reverse
from vllm_fleet.migration.rules import Change
from vllm_fleet.migration.snapshot import ClusterSnapshot, DeploymentView
from vllm_fleet.util.redaction import Strictness, secrets_in

_FREE_FORM_FIELDS = ("env", "engine.extraArgs", "podTemplate")


def sensitive_fields(change: Change) -> list[str]:
    """What the patch repeats is in the migration's spec already."""
    public = secrets_in(change.patch, strictness=Strictness.STATUS)
    old = {field: value_at(change.revert, tuple(field.split("."))) for field in _FREE_FORM_FIELDS}
    return [field for field, value in old.items() if secrets_in(value, strictness=Strictness.STATUS) - public]


def unrecorded(view: DeploymentView, change: Change) -> Finding | None:
    if view.stable or not (fields := sensitive_fields(change)):
        return None
    return Finding(
        code=Code.SECRET_IN_OVERRIDE,
        message=f"The override replaces {', '.join(fields)}, which may hold a secret."
        " It has never served, so no revision keeps the old values for an undo.",
        fix="Make that change in its own spec, or wait until it serves.",
    )


def concealed(member: Member, snapshot: ClusterSnapshot) -> Member:
    """Once it has started, what no revision records is all that a rollback has, and stays."""
    fields = sensitive_fields(Change.of(member))
    is_recorded = _record(member, snapshot.deployments.get(member.key)) is not None
    if is_recorded:  # An edit says nothing of the rest of its list, however harmless that looks.
        edited = (each for each in edited_fields(member.edits) if each not in fields)
        fields += [each for each in edited if value_at(member.revert, tuple(each.split(".")))]
    if not fields or (member.state.has_started and not is_recorded):
        return member
    revert = member.revert
    for field in fields:
        revert = _without(revert, *field.split("."))
    return member.model_copy(update={"revert": revert, "withheld": fields})


def restored(member: Member, view: DeploymentView | None) -> Member:
    """Unchanged if the revision is no longer kept. No undo is then ordered anyway."""
    if not member.withheld or (record := _record(member, view)) is None:
        return member
    before = canonical(record.inputs)
    whole, revert = reverse(before, Change.of(member).patch_for(before)), member.revert
    for field in member.withheld:
        revert = combined(revert, part_at(whole, field))
    return member.model_copy(update={"revert": revert, "withheld": []})


def _record(member: Member, view: DeploymentView | None) -> Revision | None:
    return view.records.get(member.before.revision or "") if view else None


def _without(patch: Manifest, key: str, *deeper: str) -> Manifest:
    rest = _without(patch[key], *deeper) if deeper else None
    return {name: value for name, value in patch.items() if name != key} | ({key: rest} if rest else {})
