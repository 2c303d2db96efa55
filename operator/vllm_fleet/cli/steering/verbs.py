"""What each verb asks for."""

from datetime import UTC, datetime
from functools import partial

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.commands import Action
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.names import RESTARTED_AT_ANNOTATION
from vllm_fleet.cli import terminal
from vllm_fleet.cli.errors import CommandError, NegativeAnswer
from vllm_fleet.cli.inputs.deployments import Remote, parse
from vllm_fleet.cli.steering.command_client import CommandPatch, ask, new_command, write
from vllm_fleet.cli.steering.undoing import plan_undo


async def steer(remote: Remote, action: Action, limit: float | None) -> None:
    aimed_at: str | None = None

    async def decide(manifest: Manifest) -> CommandPatch:
        nonlocal aimed_at
        revision = _revision_for(action, parse(manifest))
        # A second attempt must not hit a rollout that the user has never seen.
        if aimed_at not in (None, revision):
            raise NegativeAnswer(f"{remote.name} has just moved on to {revision}, so nothing was changed.")
        aimed_at = revision
        return CommandPatch(new_command(action, revision))

    await ask(remote, decide, limit)
    if action is Action.ABORT:
        terminal.say(
            f"The spec is unchanged. To go on, run `vllm-fleet retry {remote.name}` or apply a new one."
        )


async def undo(remote: Remote, revision: str | None, limit: float | None) -> None:
    await ask(remote, partial(plan_undo, remote, revision), limit)


async def restart(remote: Remote) -> None:
    async def decide(manifest: Manifest) -> CommandPatch:
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        spec = _with(
            manifest["spec"], ["podTemplate", "metadata", "annotations", RESTARTED_AT_ANNOTATION], now
        )
        remark = (
            f"Restarting {remote.name}: a new revision with the same digest goes through the usual steps."
        )
        return CommandPatch(spec=spec, remark=remark)

    await write(remote, remote.manifest, decide)


def _revision_for(action: Action, deployment: VLLMDeployment) -> str:
    status = deployment.status
    if status.target:
        return status.target.revision
    if action is Action.ABORT and status.stable and status.previous:
        return status.stable.revision
    if action is Action.RETRY and status.stable and status.learned:
        return status.stable.revision
    verb = Action.PROMOTE if action is Action.PROMOTE_FULL else action
    hint = " `vllm-fleet undo` returns to an earlier revision." if action is Action.ABORT else ""
    raise NegativeAnswer(f"{deployment.metadata.name} has no rollout to {verb}.{hint}")


def _with(parent: object, path: list[str], value: str) -> Manifest:
    if not isinstance(parent, dict):
        raise CommandError("the metadata and annotations in spec.podTemplate must be mappings")
    key, *rest = path
    return parent | {key: _with(parent.get(key) or {}, rest, value) if rest else value}
