"""The commands that take a migration back, whole or for one deployment."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from vllm_fleet.api.commands import COMMAND_ANNOTATION, Action, Command
from vllm_fleet.api.migration import CUDAMigration
from vllm_fleet.api.migration_status import Member, MigrationPhase, State
from vllm_fleet.cli.reports.record.blocks import Block, Listing, Paragraph
from vllm_fleet.cli.terminal import printable

_LONGEST_REVISION = 48


@dataclass(frozen=True)
class RollbackCommands:
    migration: CUDAMigration
    context: str | None

    def for_all(self) -> Iterator[Block]:
        name = self.migration.metadata.name
        if self.migration.status.phase is MigrationPhase.ROLLED_BACK:
            yield Paragraph("It has been rolled back already.")
        else:
            yield Paragraph(
                "This returns every deployment to its recorded revision, without the steps, and uncordons"
                " what the migration cordoned. It needs the old pools and the old digests."
                " The watch ends on RolledBack, with exit code 1."
            )
            yield self._shell(
                ["vllm-fleet", "undo", f"migration/{name}"],
                ["vllm-fleet", "status", f"migration/{name}", "--watch"],
            )
        if self._edits_specs:
            yield Paragraph("The specs are edited back. Where Git has the new values, revert them there too.")
        else:
            yield Paragraph("No spec is written, so commit each model's revert. `undo` prints them too.")

    def for_one(self, member: Member) -> Iterator[Block]:
        revision = member.before.revision
        if member.state in (State.RETURNED, State.REVERTED):
            return
        if revision is None:
            yield Paragraph("No revision had served before, so the old values are the only way back.")
            return
        it = [f"vllm/{member.name}", f"--namespace={member.namespace}"]
        watch = ["vllm-fleet", "status", *it, "--watch"]
        if self._edits_specs and member.state is State.ROLLED_BACK:
            yield Paragraph("The old revision serves. To restore its spec too:")
        elif member.state is State.ROLLED_BACK:
            yield Paragraph("The old revision serves, so only the revert is left to commit.")
            return
        else:
            when = ", once it has started" if member.state.is_waiting else ""
            yield Paragraph(f"To take back this one alone{when}:")
        if self._edits_specs:
            yield self._shell(["vllm-fleet", "undo", *it, f"--to-revision={revision}"], watch)
        else:
            # `undo` would edit the spec, which here belongs to Git.
            revision = revision[:_LONGEST_REVISION]
            command = Command(id=f"back-to-{revision}", action=Action.ROLL_BACK, revision=revision)
            annotation = f"{COMMAND_ANNOTATION}={command.model_dump_json(by_alias=True)}"
            yield self._shell(["kubectl", "annotate", *it, "--overwrite", annotation], watch)

    @property
    def _edits_specs(self) -> bool:
        return self.migration.spec.spec_changes == "Patch"

    def _shell(self, *commands: list[str]) -> Listing:
        context = [f"--context={self.context}"] if self.context else []
        return Listing("sh", [shlex.join(map(printable, [*words, *context])) for words in commands])
