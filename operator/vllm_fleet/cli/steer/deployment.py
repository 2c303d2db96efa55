"""What the verbs ask of a VLLMDeployment."""

import re
from datetime import UTC, datetime
from functools import partial

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.commands import Action
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.findings import Verdict
from vllm_fleet.api.names import RESTARTED_AT_ANNOTATION
from vllm_fleet.api.status import Phase
from vllm_fleet.api.steering import last_good_revision, revision_for
from vllm_fleet.cli import terminal
from vllm_fleet.cli.errors import CommandError, NegativeAnswer
from vllm_fleet.cli.remote import Connection, Remote
from vllm_fleet.cli.steer.client import CommandPatch, ask, new_command, write
from vllm_fleet.clients.kube.resources import CONTROLLER_REVISIONS
from vllm_fleet.manifests.metadata import child_name
from vllm_fleet.manifests.revision import (
    Revision,
    asks_for,
    read_revision,
    restored_spec,
)


async def steer_deployment(
    connection: Connection, name: str, action: Action, limit: float | None, to_revision: str | None
) -> None:
    aimed_at: str | None = None

    async def decide(manifest: Manifest) -> CommandPatch:
        nonlocal aimed_at
        revision = _revision_for(action, remote.parse(manifest))
        # A second attempt must not hit a rollout that the user has never seen.
        if aimed_at not in (None, revision):
            raise NegativeAnswer(f"{remote.name} has just moved on to {revision}, so nothing was changed.")
        aimed_at = revision
        return CommandPatch(new_command(action, revision))

    async with connection.deployment(name) as remote:
        await ask(
            remote, partial(_plan_undo, remote, to_revision) if action is Action.UNDO else decide, limit
        )
    if action is Action.ABORT:
        terminal.say(
            f"The spec is unchanged. To go on, run `vllm-fleet retry {remote.name}` or apply a new one."
        )


async def restart_deployment(connection: Connection, name: str) -> None:
    async def decide(manifest: Manifest) -> CommandPatch:
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        spec = _with(
            manifest["spec"], ["podTemplate", "metadata", "annotations", RESTARTED_AT_ANNOTATION], now
        )
        remark = (
            f"Restarting {remote.name}: a new revision with the same digest goes through the usual steps."
        )
        return CommandPatch(spec=spec, remark=remark)

    async with connection.deployment(name) as remote:
        await write(remote, remote.manifest, decide)


def _revision_for(action: Action, deployment: VLLMDeployment) -> str:
    if revision := revision_for(action, deployment.status):
        return revision
    verb = Action.PROMOTE if action is Action.PROMOTE_FULL else action
    hint = " `vllm-fleet undo` returns to an earlier revision." if action is Action.ABORT else ""
    raise NegativeAnswer(f"{deployment.metadata.name} has no rollout to {verb}.{hint}")


def _with(parent: object, path: list[str], value: str) -> Manifest:
    if not isinstance(parent, dict):
        raise CommandError("the metadata and annotations in spec.podTemplate must be mappings")
    key, *rest = path
    return parent | {key: _with(parent.get(key) or {}, rest, value) if rest else value}


async def _plan_undo(remote: Remote[VLLMDeployment], wanted: str | None, manifest: Manifest) -> CommandPatch:
    deployment = remote.parse(manifest)
    if wanted is None:
        revision = await _default_revision(remote, deployment)
    else:
        revision = await _recorded(remote, wanted)
    status = deployment.status
    is_stable = status.stable is not None and status.stable.revision == revision.hash
    if is_stable and not status.target and asks_for(deployment, revision):
        raise NegativeAnswer(f"{remote.name} is already at revision {revision.hash}.")
    allowing = f", and allows {revision.mode}" if revision.mode is not Verdict.NATIVE else ""
    remark = (
        f"The spec now asks for revision {revision.hash} ({revision.inputs.image}){allowing}."
        " GitOps would revert this edit: if a tool applies the spec, change it at the source too."
    )
    return CommandPatch(
        new_command(Action.UNDO, revision.hash), restored_spec(manifest["spec"], revision), remark
    )


async def _default_revision(remote: Remote[VLLMDeployment], deployment: VLLMDeployment) -> Revision:
    status = deployment.status
    if status.stable and (status.target or status.phase is Phase.BLOCKED):
        # A spec can be Blocked before it has a revision, and so with no target.
        stable = await _recorded(remote, status.stable.revision)
        if status.target or not asks_for(deployment, stable):
            return stable
    if earlier := last_good_revision(status):
        return await _recorded(remote, earlier)
    raise NegativeAnswer(f"{remote.name} has no earlier revision to return to.")


async def _recorded(remote: Remote[VLLMDeployment], revision: str) -> Revision:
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
