"""Which revision `undo` returns to, and the spec that asks for it."""

import re

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.commands import Action
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.findings import Verdict
from vllm_fleet.api.status import Phase
from vllm_fleet.cli.errors import CommandError, NegativeAnswer
from vllm_fleet.cli.inputs.deployments import Remote, parse
from vllm_fleet.cli.steering.command_client import CommandPatch, new_command
from vllm_fleet.clients.kube.resources import CONTROLLER_REVISIONS
from vllm_fleet.manifests.metadata import child_name
from vllm_fleet.manifests.revision import POD_FIELDS, Revision, canonical, read_revision


async def plan_undo(remote: Remote, wanted: str | None, manifest: Manifest) -> CommandPatch:
    deployment = parse(manifest)
    if wanted is None:
        revision = await _default_revision(remote, deployment)
    else:
        revision = await _recorded(remote, wanted)
    status = deployment.status
    is_stable = status.stable is not None and status.stable.revision == revision.hash
    if is_stable and not status.target and _asks_for(deployment, revision):
        raise NegativeAnswer(f"{remote.name} is already at revision {revision.hash}.")
    allowing = f", and allows {revision.mode}" if revision.mode is not Verdict.NATIVE else ""
    remark = (
        f"The spec now asks for revision {revision.hash} ({revision.inputs.image}){allowing}."
        " GitOps would revert this edit: if a tool applies the spec, change it at the source too."
    )
    return CommandPatch(
        new_command(Action.UNDO, revision.hash), _restored(manifest["spec"], revision), remark
    )


async def _default_revision(remote: Remote, deployment: VLLMDeployment) -> Revision:
    status = deployment.status
    if status.stable and (status.target or status.phase is Phase.BLOCKED):
        # A spec can be Blocked before it has a revision, and so with no target.
        stable = await _recorded(remote, status.stable.revision)
        if status.target or not _asks_for(deployment, stable):
            return stable
    for entry in reversed(status.history):
        if entry.outcome == "Promoted" and status.stable and entry.revision != status.stable.revision:
            return await _recorded(remote, entry.revision)
    raise NegativeAnswer(f"{remote.name} has no earlier revision to return to.")


async def _recorded(remote: Remote, revision: str) -> Revision:
    if not re.fullmatch("[0-9a-f]{10}", revision):
        raise CommandError(f"{revision!r} is not a revision's hash; see `vllm-fleet history {remote.name}`")
    record = await remote.kube.get(CONTROLLER_REVISIONS, child_name(remote.name, revision), remote.namespace)
    if record is None:
        raise NegativeAnswer(f"{remote.name} has no record of revision {revision}, so nothing was changed.")
    try:
        recorded = read_revision(record)
    except ValueError as error:
        raise CommandError(f"cannot read the record of revision {revision}: {error}") from error
    if recorded.hash != revision:
        raise CommandError(f"the record of revision {revision} does not match its hash")
    return recorded


def _asks_for(deployment: VLLMDeployment, revision: Revision) -> bool:
    spec = deployment.spec
    same_facts = spec.compatibility.image_facts == revision.pin.declared
    return same_facts and canonical(spec) == canonical(revision.inputs)


def _restored(spec: Manifest, revision: Revision) -> Manifest:
    """From the stored spec, not the model, so that the fields we leave stay exactly as they were written."""
    compatibility = dict(spec.get("compatibility") or {})
    compatibility.pop("imageFacts", None)
    if revision.pin.declared:
        compatibility["imageFacts"] = revision.pin.declared.manifest()
    allowed = compatibility.get("allow") or []
    if revision.mode is not Verdict.NATIVE and revision.mode not in allowed:
        compatibility["allow"] = [*allowed, revision.mode.value]
    kept = {key: value for key, value in spec.items() if key not in {*POD_FIELDS, "compatibility"}}
    return kept | canonical(revision.inputs) | ({"compatibility": compatibility} if compatibility else {})
