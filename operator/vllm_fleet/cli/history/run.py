"""A deployment's latest rollouts, for scripts and for people."""

from datetime import UTC

from vllm_fleet.api.base import Model
from vllm_fleet.api.status import HistoryEntry
from vllm_fleet.cli.output import ABSENT, ReportWriter
from vllm_fleet.cli.remote import Connection
from vllm_fleet.cli.terminal import printable


class History(Model):
    stable: str | None
    history: list[HistoryEntry]


async def read_history(connection: Connection, name: str) -> History:
    async with connection.deployment(name) as remote:
        status = (await remote.read()).status
    return History(stable=status.stable.revision if status.stable else None, history=status.history)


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
