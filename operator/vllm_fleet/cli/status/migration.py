"""`status migration/NAME`: the report, whose keys are a contract with scripts, and its views for people."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Literal

from rich.console import Group, RenderableType
from rich.text import Text

from vllm_fleet.api.base import Model, Timestamp
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.migration import CUDAMigration
from vllm_fleet.api.migration_status import (
    Course,
    MemberRevision,
    MigrationPhase,
    MigrationSummary,
    OldPool,
    State,
)
from vllm_fleet.api.steering import awaiting
from vllm_fleet.cli.output import ABSENT, cell, labelled, table
from vllm_fleet.util.text import some, tally

_STYLES: dict[str, str] = {
    **dict.fromkeys(("Completed", State.MOVED), "green"),
    **dict.fromkeys(("Progressing", State.MOVING, State.RETURNING), "cyan"),
    **dict.fromkeys(("Blocked", State.ROLLED_BACK, State.REVERTED), "red"),
    **dict.fromkeys((State.PINNED, State.IMPOSSIBLE), "dim"),
    **dict.fromkeys((State.READY, State.RETURNED), ""),
}


class MemberEntry(Model):
    """A member without its patches, which can hold secrets."""

    namespace: str
    name: str
    wave: int
    state: State
    message: str
    failure: str | None
    before: MemberRevision
    after: MemberRevision
    commit: Literal["Patch", "Revert"] | None
    started_at: Timestamp | None
    finished_at: Timestamp | None
    returned_at: Timestamp | None


class MigrationReport(Model):
    name: str
    phase: MigrationPhase | None
    message: str
    awaiting: str | None
    """What the operator has yet to see, which makes the rest out of date."""
    course: Course
    spec_changes: str
    summary: MigrationSummary | None
    deployments: list[MemberEntry]
    old_pools: list[OldPool]
    findings: list[Finding]

    @property
    def has_ended(self) -> bool:
        return not self.awaiting and self.phase in (MigrationPhase.COMPLETED, MigrationPhase.ROLLED_BACK)

    @property
    def is_in_trouble(self) -> bool:
        return self.phase in (MigrationPhase.ROLLED_BACK, MigrationPhase.BLOCKED)


def migration_report(migration: CUDAMigration) -> MigrationReport:
    status = migration.status
    return MigrationReport(
        name=migration.metadata.name,
        phase=status.phase,
        message=status.message,
        awaiting=awaiting(migration),
        course=status.course,
        spec_changes=migration.spec.spec_changes,
        summary=status.summary,
        deployments=[MemberEntry.model_validate(each, from_attributes=True) for each in status.deployments],
        old_pools=status.old_pools,
        findings=status.findings,
    )


def migration_view(report: MigrationReport) -> RenderableType:
    parts: list[RenderableType] = [labelled(list(_overview(report)))]
    if report.deployments:
        headers = ("WAVE", "NAMESPACE", "NAME", "STATE", "CUDA", "POOLS", "TO COMMIT")
        parts += [Text(), table(headers, map(_row, report.deployments))]
    if reasons := [(_named(each), cell(reason)) for each in report.deployments if (reason := _reason(each))]:
        parts += [Text(), labelled(reasons)]
    if pools := [(f"Old pool {p.name}", cell(f"{p.state}. {p.message}")) for p in report.old_pools]:
        parts += [Text(), labelled(pools)]
    return Group(*parts)


def migration_line(report: MigrationReport) -> str:
    wave = f"wave {report.summary.wave}, " if report.summary and report.summary.wave else ""
    facts = wave + _tally(report.deployments)
    return " | ".join(filter(None, (report.phase, facts, report.message, *map(str, _news(report)))))


def _overview(report: MigrationReport) -> Iterator[tuple[str, Text]]:
    yield "Name", cell(f"migration/{report.name}")
    yield "Phase", cell(report.phase, f"bold {_STYLES.get(report.phase or '', 'yellow')}")
    if report.awaiting:
        yield "Stale", cell(f"The operator has yet to see {report.awaiting}.", "yellow")
    if report.message:
        yield "Message", cell(report.message)
    for finding in report.findings:
        if finding.message not in report.message:
            yield finding.severity.value, cell(finding)
    for wave, members in groupby(report.deployments, key=lambda member: member.wave):
        yield f"Wave {wave}", cell(_tally(list(members)))
    if stale := [_named(member) for member in report.deployments if member.commit]:
        advice = f"`vllm-fleet plan {report.name}` prints what to commit."
        yield "Manifests", cell(f"Out of date: {some(stale)}. {advice}", "yellow")


def _news(report: MigrationReport) -> list[str]:
    return [finding.code for finding in report.findings if finding.message not in report.message]


def _row(member: MemberEntry) -> Sequence[object]:
    before, after = member.before, member.before if member.state.is_skipped else member.after
    return (
        member.wave,
        member.namespace,
        member.name,
        cell(member.state, _STYLES.get(member.state, "yellow")),
        _change(before.cuda or "?", after.cuda or "?"),
        _change(_pools(before), _pools(after)),
        member.commit.lower() if member.commit else ABSENT,
    )


def _tally(members: Sequence[MemberEntry]) -> str:
    return tally((member.state for member in members), State)


def _reason(member: MemberEntry) -> str:
    return member.message or member.failure or ""


def _named(member: MemberEntry) -> str:
    return f"{member.namespace}/{member.name}"


def _pools(side: MemberRevision) -> str:
    return ",".join(side.pools) or "?"


def _change(before: str, after: str) -> str:
    return before if before == after else f"{before} > {after}"
