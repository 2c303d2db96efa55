"""`status` for people: a whole view, one line, or a row of a table. All depend on the report alone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from vllm_fleet.api.checks import Check, Result
from vllm_fleet.api.status import Phase
from vllm_fleet.cli.output import ABSENT, ReportWriter, cell, labelled, table
from vllm_fleet.cli.status.rollout import ReplicaEntry, StatusList, StatusReport, StepEntry, StepState
from vllm_fleet.compat.images.reference import short_digest

_PHASE_STYLES = {Phase.HEALTHY: "green", Phase.PROGRESSING: "cyan", Phase.PAUSED: "yellow"}
_RESULT_STYLES = {Result.PASS: "green", Result.FAIL: "red", Result.RUNNING: "cyan", Result.SKIPPED: "dim"}
_STEP_STYLES = {
    StepState.DONE: "green",
    StepState.CURRENT: "bold cyan",
    StepState.FAILED: "bold red",
    StepState.PENDING: "",
    StepState.SKIPPED: "dim strike",
}
_REACHED = (StepState.CURRENT, StepState.FAILED)
_NEEDING_ATTENTION = (Result.FAIL, Result.ERROR, Result.INCONCLUSIVE, Result.WARN)


def status_view(report: StatusReport) -> RenderableType:
    parts: list[RenderableType] = [labelled(list(_overview(report)))]
    if report.revisions:
        parts += [Text(), _revisions(report)]
    if report.pods:
        parts += [Text(), _pods(report, report.pods)]
    if report.checks:
        parts += [Text(), _checks(report.checks)]
    if remarks := [check for check in report.checks if check.message and check.result is not Result.PASS]:
        parts += [Text(), labelled([(check.name, cell(check.message)) for check in remarks])]
    return Group(*parts)


def status_line(report: StatusReport) -> str:
    count = len(report.steps) - 1  # The last entry is the final move, which status does not count as a step.
    facts = [
        f"step {number}/{count} ({step.name})" if number <= count else step.name
        for number, step in enumerate(report.steps, start=1)
        if step.state in _REACHED
    ]
    if report.weight is not None:
        facts.append(f"weight {report.weight}%")
    facts += [
        f"{role} {revision.revision} {revision.ready_replicas}/{revision.replicas}"
        for role, revision in report.revisions.items()
    ]
    if passed := sum(check.result is Result.PASS for check in report.checks):
        facts.append(f"{passed}/{len(report.checks)} checks passed")
    facts += [f"{check.name} {check.result}" for check in report.checks if check.result in _NEEDING_ATTENTION]
    if skipped := [check.name for check in report.checks if check.result is Result.SKIPPED]:
        facts.append(f"not checked: {' '.join(skipped)}")
    return " | ".join(filter(None, (report.phase, ", ".join(facts), report.message)))


def phase_cell(phase: Phase | None) -> Text:
    return cell(phase, f"bold {_PHASE_STYLES.get(phase, 'red')}") if phase else cell(None)


def _overview(report: StatusReport) -> Iterator[tuple[str, Text]]:
    yield "Name", cell(f"{report.namespace}/{report.name}")
    yield "Phase", phase_cell(report.phase)
    if report.awaiting:
        yield "Stale", cell(f"The operator has yet to see {report.awaiting}.", "yellow")
    if report.message:
        yield "Message", cell(report.message)
    if report.held_by and not report.held_by.released:
        hold = f"migration/{report.held_by.migration}. `promote` starts the rollout out of turn."
        yield "Held by", cell(hold)
    if report.failure and report.failure.message not in report.message:
        yield "Failure", cell(report.failure)
    for finding in (finding for finding in report.findings if finding.message not in report.message):
        yield finding.severity.value, cell(finding)
    if report.steps:
        yield "Steps", Text(" > ").join(map(_step, report.steps))
    if report.weight is not None:
        achieved = "" if report.achieved_weight is None else f", {report.achieved_weight}% achieved"
        yield "Weight", cell(f"{report.weight}% requested{achieved}")


def _step(step: StepEntry) -> Text:
    """Marked in the text too, for pipes and terminals without colour."""
    forms = {StepState.CURRENT: "[{}]", StepState.FAILED: "[{}: failed]", StepState.SKIPPED: "({})"}
    return cell(forms.get(step.state, "{}").format(step.name), _STEP_STYLES[step.state])


def _revisions(report: StatusReport) -> Table:
    rows = [
        (
            role,
            revision.revision,
            f"{revision.ready_replicas}/{revision.replicas}",
            revision.cuda,
            short_digest(revision.digest),
            revision.image,
        )
        for role, revision in report.revisions.items()
    ]
    return table(("ROLE", "REVISION", "READY", "CUDA", "DIGEST", "IMAGE"), rows)


def _pods(report: StatusReport, pods: Sequence[ReplicaEntry]) -> Table:
    roles = {revision.revision: role for role, revision in reversed(report.revisions.items())}
    alike: dict[tuple[str, str | None, str], list[ReplicaEntry]] = defaultdict(list)
    for pod in sorted(
        pods, key=lambda pod: (roles.get(pod.revision) != "stable", pod.revision, pod.pool or "")
    ):
        alike[pod.revision, pod.pool if pod.node else "unscheduled", pod.traffic].append(pod)
    rows = [
        (
            roles.get(revision, ABSENT),
            revision,
            f"{sum(pod.ready for pod in group)}/{len(group)}",
            traffic,
            pool,
        )
        for (revision, pool, traffic), group in alike.items()
    ]
    return table(("PODS", "REVISION", "READY", "TRAFFIC", "POOL"), rows)


def _checks(checks: Sequence[Check]) -> Table:
    rows = [
        (
            check.name,
            cell(check.result, _RESULT_STYLES.get(check.result, "yellow")),
            check.stable or ABSENT,
            check.target or ABSENT,
        )
        for check in checks
    ]
    return table(("CHECK", "RESULT", "OLD", "NEW"), rows)


def print_deployments(listing: StatusList) -> None:
    if reports := listing.deployments:
        ReportWriter().table(
            ("NAME", "PHASE", "READY", "CUDA", "WEIGHT", "POOLS"), map(_deployment_row, reports)
        )


def _deployment_row(report: StatusReport) -> Sequence[object]:
    summary = report.summary
    columns = (summary.ready, summary.cuda, summary.weight, summary.pools) if summary else (None,) * 4
    return report.name, phase_cell(report.phase), *columns
