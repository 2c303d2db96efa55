"""The tables of a namespace's deployments, and of one deployment's history."""

from collections.abc import Sequence
from datetime import UTC

from vllm_fleet.cli.reports.page import ABSENT, ReportWriter
from vllm_fleet.cli.reports.status import History, StatusReport
from vllm_fleet.cli.reports.status_view import phase_cell
from vllm_fleet.cli.terminal import printable


def print_deployments(reports: Sequence[StatusReport]) -> None:
    if reports:
        ReportWriter().table(
            ("NAME", "PHASE", "READY", "CUDA", "WEIGHT", "POOLS"), map(_deployment_row, reports)
        )


def print_history(report: History) -> None:
    page = ReportWriter()
    if not report.history:
        page.text("No rollout has finished yet.")
        return
    rows = [
        (
            entry.revision,
            entry.outcome,
            f"{entry.finished_at.astimezone(UTC):%Y-%m-%d %H:%M}",
            entry.image,
            ",".join(entry.pools) or ABSENT,
        )
        for entry in report.history
    ]
    page.table(("REVISION", "OUTCOME", "FINISHED (UTC)", "IMAGE", "POOLS"), rows)
    page.gap()
    for entry in report.history:
        if entry.message:
            page.text(entry.message, lead=f"{printable(entry.revision)}: ")
    page.text(f"The stable revision is {report.stable}." if report.stable else "No revision is stable.")


def _deployment_row(report: StatusReport) -> Sequence[object]:
    summary = report.summary
    columns = (summary.ready, summary.cuda, summary.weight, summary.pools) if summary else (None,) * 4
    return report.name, phase_cell(report.phase), *columns
