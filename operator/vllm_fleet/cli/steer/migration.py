"""What the verbs ask of a CUDAMigration."""

import sys

import yaml

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.commands import Action
from vllm_fleet.api.migration import CUDAMigration
from vllm_fleet.cli import terminal
from vllm_fleet.cli.errors import CommandError, NegativeAnswer
from vllm_fleet.cli.remote import Connection
from vllm_fleet.cli.steer.client import CommandPatch, ask, new_command
from vllm_fleet.clients.kube.resources import VLLM_DEPLOYMENTS
from vllm_fleet.migration.tracking import is_committed
from vllm_fleet.util.redaction import Redactor


async def steer_migration(
    connection: Connection, reference: str, action: Action, limit: float | None
) -> None:
    if action is Action.PROMOTE_FULL:
        raise CommandError("a migration takes no --full: to skip a rollout's steps, promote its deployment")
    seen: CUDAMigration | None = None

    async def decide(manifest: Manifest) -> CommandPatch:
        nonlocal seen
        latest = remote.parse(manifest)
        if seen and seen.metadata.uid != latest.metadata.uid:
            raise NegativeAnswer(f"{remote.name} has just been replaced, so nothing was changed.")
        seen = latest
        return CommandPatch(new_command(action, latest.metadata.uid))

    async with connection.migration(reference) as remote:
        await ask(remote, decide, limit)
    if action is Action.UNDO and seen:
        _say_what_to_commit(seen)


def _say_what_to_commit(migration: CUDAMigration) -> None:
    if migration.spec.spec_changes == "Patch":
        terminal.say("If you have committed the new values, revert them too, or a sync will bring them back.")
        return
    members = [each for each in migration.status.deployments if is_committed(each, migration.status.course)]
    if not members:
        return
    terminal.say("No spec is written. Commit these merge patches, which restore the old values:")
    redactor = Redactor()
    reverts = [redactor.manifest(member.revert) for member in members]
    kind = {"apiVersion": VLLM_DEPLOYMENTS.api_version, "kind": VLLM_DEPLOYMENTS.kind}
    documents = (
        kind | {"metadata": {"namespace": member.namespace, "name": member.name}, "spec": revert}
        for member, revert in zip(members, reverts, strict=True)
    )
    yaml.safe_dump_all(documents, sys.stdout, sort_keys=False, explicit_start=True)
    if reverts != [member.revert for member in members]:
        terminal.note("REDACTED stands for a secret. The migration's status has the value, under revert")
    if fields := sorted({field for member in members for field in member.withheld}):
        terminal.note(
            f"These lack {', '.join(fields)}, which may hold a secret."
            f" `vllm-fleet plan {migration.metadata.name} --patches` prints them whole"
        )
