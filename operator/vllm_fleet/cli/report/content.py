"""What the report says, whichever form it takes."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime

import yaml

from vllm_fleet.api.checks import Check
from vllm_fleet.api.commands import COMMAND_ANNOTATION, Action, Command
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.migration import CUDAMigration
from vllm_fleet.api.migration_status import Member, MemberRevision, MigrationPhase, State
from vllm_fleet.api.rollout import Thresholds
from vllm_fleet.api.steering import awaiting
from vllm_fleet.cli.output import ABSENT
from vllm_fleet.cli.report.blocks import (
    Badge,
    Block,
    CodeSpan,
    FactList,
    Figures,
    Listing,
    Paragraph,
    Section,
    Table,
    Timeline,
    lapse,
    moment,
)
from vllm_fleet.cli.terminal import printable
from vllm_fleet.migration.snapshot import named
from vllm_fleet.util.redaction import Redactor, Strictness

Deployments = Mapping[tuple[str, str], VLLMDeployment]

_LONGEST_REVISION = 48


def record(
    migration: CUDAMigration, deployments: Deployments, context: str | None, now: datetime | None
) -> Section:
    blocks = list(_Writer(migration, deployments, context).blocks(now))
    return Section(f"CUDA migration {migration.metadata.name}", blocks, migration.status.phase or "")


class _Writer:
    def __init__(self, migration: CUDAMigration, deployments: Deployments, context: str | None) -> None:
        self._migration, self._status, self._deployments = migration, migration.status, deployments
        self._rollback = RollbackCommands(migration, context)
        patches = [override.spec for override in migration.spec.overrides]
        patches += [patch for member in self._status.deployments for patch in (member.patch, member.revert)]
        patches += [each.edits.manifest() for each in migration.spec.overrides if each.edits]
        self._redactor = Redactor(*patches, strictness=Strictness.PUBLISHED)
        self._redacted = self._redactor.text

    def blocks(self, now: datetime | None) -> Iterator[Block]:
        status, members = self._status, self._status.deployments
        yield Paragraph(self._redacted(status.message) or "The operator has not planned it yet.")
        yield FactList(list(self._overview()))
        if status.findings:
            yield Section("Findings", [Paragraph(self._redacted(f"{f.code}: {f}")) for f in status.findings])
        if not members:
            return
        if times := [t for m in members for t in (m.started_at, m.finished_at, m.returned_at) if t]:
            if now and any(member.state.is_under_way for member in members):
                times.append(now)
            yield Section("Timeline", [Timeline(members, min(times), max(times))])
        unmoved = (member for member in members if member.state is not State.MOVED)
        if others := [(CodeSpan(named(m.key)), Badge(m.state), self._reason(m)) for m in unmoved]:
            yield Section("Not moved", [Table(("Deployment", "State", "Reason"), others)])
        if models := [self._model(member) for member in members if not member.state.is_skipped]:
            yield Section("Models", models)
        if pools := [(CodeSpan(p.name), Badge(p.state), self._redacted(p.message)) for p in status.old_pools]:
            yield Section("Old pools", [Table(("Pool", "State", "Remark"), pools)])
        yield Section("Rolling it all back", list(self._rollback.for_all()))

    def _overview(self) -> Iterator[tuple[str, str]]:
        spec, status, members = self._migration.spec, self._status, self._status.deployments
        yield "Moved", f"{sum(member.state is State.MOVED for member in members)} of {len(members)}"
        yield "Owner", spec.owner or "Nobody: set `spec.owner`"
        if status.started_at:
            yield "Started", f"{moment(status.started_at)} UTC"
        if status.started_at and status.finished_at:
            yield "Took", lapse(status.started_at, status.finished_at)
        yield "At once", str(spec.max_concurrent)
        yield "On failure", spec.on_failure
        yield "Spec changes", spec.spec_changes
        if status.kubernetes_version:
            yield "Kubernetes", status.kubernetes_version
        if unseen := awaiting(self._migration):
            yield "Stale", f"The operator has yet to see {unseen}."

    def _reason(self, member: Member) -> str:
        return self._redacted(member.message or member.failure or ABSENT)

    def _model(self, member: Member) -> Section:
        deployment = self._deployments.get(member.key)
        if deployment and member.uid and deployment.metadata.uid not in ("", member.uid):
            deployment = None
        checks = member.checks or _live_checks(member, deployment)
        blocks: list[Block] = [FactList(list(_circumstances(member, deployment)))]
        if checks:
            blocks.append(
                Figures([c.model_copy(update={"message": self._redacted(c.message)}) for c in checks])
            )
        sides = zip(_LABELS, _side(member.before), _side(member.after), strict=True)
        blocks += [Table(("", "Old: the way back", "New"), list(sides)), *self._rollback.for_one(member)]
        if member.revert and (self._migration.spec.spec_changes == "External" or _says_more(member)):
            revert = yaml.safe_dump({"spec": self._redactor.manifest(member.revert)}, sort_keys=False)
            blocks += [Paragraph("The revert, as a merge patch:"), Listing("yaml", revert.splitlines())]
        if member.withheld:
            fields = ", ".join(member.withheld)
            blocks.append(
                Paragraph(f"The revert also restores {fields}, which only the old revision records.")
            )
        return Section(CodeSpan(named(member.key)), blocks, member.state)


_LABELS = ("Image", "Digest", "Revision", "CUDA", "Pool", "Driver")


def _side(side: MemberRevision) -> list[str]:
    values = side.image, side.digest, side.revision, side.cuda, ", ".join(side.pools), ", ".join(side.drivers)
    return [CodeSpan(value) if value else ABSENT for value in values]


def _says_more(member: Member) -> bool:
    """Than the table of old and new."""
    return bool(member.revert.keys() - {"image", "placement"})


def _live_checks(member: Member, deployment: VLLMDeployment | None) -> list[Check]:
    rollout = deployment.status.rollout if deployment and member.state is State.MOVING else None
    is_ours = rollout and rollout.revision == member.after.revision
    return rollout.checks if rollout and is_ours else []


def _circumstances(member: Member, deployment: VLLMDeployment | None) -> Iterator[tuple[str, str]]:
    if deployment is None:
        yield "Thresholds", "Unknown: the VLLMDeployment was not found"
    else:
        yield "Model", CodeSpan(deployment.spec.model.name)
        yield "Thresholds", _thresholds(deployment.spec.rollout.thresholds)
        stable = deployment.status.stable
        if member.state is State.MOVED and stable and stable.revision != member.after.revision:
            yield "Serves by now", CodeSpan(f"{stable.image} (revision {stable.revision})")
    if member.commit:
        yield "Manifest", f"The {member.commit.lower()} is yet to be committed"


def _thresholds(limits: Thresholds) -> str:
    tail = f", first token's p95 {limits.max_ttft_p95}" if limits.max_ttft_p95 else ""
    return f"errors {limits.max_error_rate * 100:g} %, latency +{limits.max_latency_increase * 100:g} %{tail}"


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
