"""`status` of one rollout or migration: shown once, or followed to its end."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import Protocol

from rich.console import Console, RenderableType
from rich.live import Live

from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.migration import CUDAMigration
from vllm_fleet.cli import terminal
from vllm_fleet.cli.errors import CommandError
from vllm_fleet.cli.inputs.deployments import Remote
from vllm_fleet.cli.inputs.migrations import RemoteMigration
from vllm_fleet.cli.inputs.remote import Kind, RemoteObject
from vllm_fleet.cli.inputs.replicas import ReplicaReader
from vllm_fleet.cli.options import Format
from vllm_fleet.cli.reports.migration_status import MigrationReport, migration_report
from vllm_fleet.cli.reports.migration_view import migration_line, migration_view
from vllm_fleet.cli.reports.page import ReportWriter, print_data
from vllm_fleet.cli.reports.status import ReplicaEntry, StatusReport, status_report
from vllm_fleet.cli.reports.status_view import status_line, status_view
from vllm_fleet.clients.kube.errors import KubeError

_REFRESH_SECONDS = 2.0

Report = StatusReport | MigrationReport
Show = Callable[[Kind], Awaitable[None]]


class WatchTarget(Protocol[Kind]):
    remote: RemoteObject[Kind]
    title: str

    async def refresh(self) -> None:
        """Reads what the report shows beside the object's own status."""

    def report(self, latest: Kind) -> Report: ...


class RolloutWatch:
    def __init__(self, remote: Remote) -> None:
        self.remote: RemoteObject[VLLMDeployment] = remote
        self.title = f"the rollout of {remote.name}"
        self._reader = ReplicaReader(remote)
        self._pods: list[ReplicaEntry] | None = None

    async def refresh(self) -> None:
        self._pods = await self._reader.read()

    def report(self, latest: VLLMDeployment) -> Report:
        return status_report(latest, self._pods)


class MigrationWatch:
    def __init__(self, remote: RemoteMigration) -> None:
        self.remote: RemoteObject[CUDAMigration] = remote
        self.title = f"the migration {remote.name}"

    async def refresh(self) -> None:
        """Its status says it all."""

    def report(self, latest: CUDAMigration) -> Report:
        return migration_report(latest)


async def show(subject: WatchTarget[Kind], output: Format) -> Report:
    latest = await subject.remote.read()
    await subject.refresh()
    report = subject.report(latest)
    if output is Format.TABLE:
        ReportWriter().show(_view(report))
    else:
        print_data(report, output)
    return report


async def watch(subject: WatchTarget[Kind], output: Format, limit: float | None) -> Report:
    """The report that ends it: Healthy, Completed or RolledBack."""
    try:
        async with (
            _display(subject, output) as update,
            asyncio.timeout(limit),
            aclosing(subject.remote.follow()) as changes,
        ):
            while True:
                latest = await anext(changes)
                await update(latest)
                if (report := subject.report(latest)).has_ended:
                    return report
    except TimeoutError:
        raise CommandError(f"{subject.title} did not end within {limit:g}s") from None


def _view(report: Report) -> RenderableType:
    return status_view(report) if isinstance(report, StatusReport) else migration_view(report)


def _line(report: Report) -> str:
    if report.awaiting:
        return f"Waiting for the operator to see {report.awaiting}."
    return status_line(report) if isinstance(report, StatusReport) else migration_line(report)


def _display(subject: WatchTarget[Kind], output: Format) -> AbstractAsyncContextManager[Show[Kind]]:
    if output is Format.TABLE and Console().is_interactive and sys.stdout.isatty():
        return _live_view(subject)
    return _log(subject, output)


@asynccontextmanager
async def _log(subject: WatchTarget[Kind], output: Format) -> AsyncIterator[Show[Kind]]:
    last: Report | str | None = None

    async def update(latest: Kind) -> None:
        nonlocal last
        report = subject.report(latest)
        entry = _line(report) if output is Format.TABLE else report
        if entry != last:
            _print_entry(entry, output)
        last = entry

    yield update


def _print_entry(entry: Report | str, output: Format) -> None:
    if isinstance(entry, str):
        terminal.say(f"{datetime.now(UTC):%H:%M:%SZ} {entry}")
    elif output is Format.JSON:
        print(entry.model_dump_json(by_alias=True))
    else:
        print("---")
        print_data(entry, output)
    sys.stdout.flush()


@asynccontextmanager
async def _live_view(subject: WatchTarget[Kind]) -> AsyncIterator[Show[Kind]]:
    reading = asyncio.Lock()
    latest: Kind | None = None

    async def draw() -> None:
        async with reading:
            with suppress(KubeError):  # The watch reports an outage. Until it ends, the last pods stay.
                await subject.refresh()
        if latest:
            live.update(_view(subject.report(latest)), refresh=True)

    async def update(changed: Kind) -> None:
        nonlocal latest
        latest = changed
        await draw()

    async def keep_fresh() -> None:
        """Pods drain and get nodes with no change to status."""
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            await draw()

    with Live(console=Console(highlight=False, markup=False), auto_refresh=False) as live:
        refresher = asyncio.create_task(keep_fresh())
        try:
            yield update
        finally:
            refresher.cancel()
