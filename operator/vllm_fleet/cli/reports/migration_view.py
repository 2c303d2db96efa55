"""`status migration/NAME` for people: a whole view, or one line. Both depend on the report alone."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.console import Group, RenderableType
from rich.text import Text

from vllm_fleet.api.migration_status import Side, State
from vllm_fleet.cli.reports.migration_status import MemberEntry, MigrationReport
from vllm_fleet.cli.reports.page import ABSENT, cell, table
from vllm_fleet.cli.reports.status_view import labelled
from vllm_fleet.util.text import some

_STYLES: dict[str, str] = {
    **dict.fromkeys(("Completed", State.MOVED), "green"),
    **dict.fromkeys(("Progressing", State.MOVING, State.RETURNING), "cyan"),
    **dict.fromkeys(("Blocked", State.ROLLED_BACK, State.REVERTED), "red"),
    **dict.fromkeys((State.PINNED, State.IMPOSSIBLE), "dim"),
    **dict.fromkeys((State.READY, State.RETURNED), ""),
}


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
    counts = Counter(member.state for member in members)
    return ", ".join(f"{counts[state]} {state}" for state in State if counts[state])


def _reason(member: MemberEntry) -> str:
    return member.message or member.failure or ""


def _named(member: MemberEntry) -> str:
    return f"{member.namespace}/{member.name}"


def _pools(side: Side) -> str:
    return ",".join(side.pools) or "?"


def _change(before: str, after: str) -> str:
    return before if before == after else f"{before} > {after}"
