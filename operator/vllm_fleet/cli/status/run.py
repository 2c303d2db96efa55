"""`status` of one rollout or migration: shown once, or followed to its end."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import Any

from rich.console import Console, RenderableType
from rich.live import Live

from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.migration import CUDAMigration
from vllm_fleet.api.steering import Steered
from vllm_fleet.cli import terminal
from vllm_fleet.cli.errors import CommandError
from vllm_fleet.cli.options import Format
from vllm_fleet.cli.output import ReportWriter, print_data, print_report
from vllm_fleet.cli.remote import Connection, Remote, parse_as
from vllm_fleet.cli.status.migration import MigrationReport, migration_line, migration_report, migration_view
from vllm_fleet.cli.status.replicas import ReplicaReader
from vllm_fleet.cli.status.rollout import ReplicaEntry, StatusList, StatusReport, status_report
from vllm_fleet.cli.status.rollout_view import status_line, status_view
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.errors import KubeError, NotFound
from vllm_fleet.clients.kube.resources import VLLM_DEPLOYMENTS

_REFRESH_SECONDS = 2.0

Report = StatusReport | MigrationReport
Show = Callable[[Steered], Awaitable[None]]


class StatusReader:
    def __init__(self, remote: Remote[Any]) -> None:
        self.remote = remote
        self._replicas = ReplicaReader(remote) if remote.model is VLLMDeployment else None
        self._pods: list[ReplicaEntry] | None = None
        self.title = f"the rollout of {remote.name}" if self._replicas else f"the migration {remote.name}"

    async def refresh(self) -> None:
        """Reads what the report shows beside the object's own status."""
        self._pods = await self._replicas.read() if self._replicas else None

    def report(self, latest: Steered) -> Report:
        return (
            migration_report(latest)
            if isinstance(latest, CUDAMigration)
            else status_report(latest, self._pods)
        )


async def list_deployments(connection: Connection) -> StatusList:
    async with Kube.connect(kubeconfig=connection.kubeconfig, context=connection.context) as kube:
        namespace = connection.namespace or kube.namespace
        try:
            manifests = await kube.list(VLLM_DEPLOYMENTS, namespace)
        except NotFound as error:
            raise CommandError("the cluster has no VLLMDeployment CRD; see `vllm-fleet crds`") from error
    if not manifests:
        terminal.note(f"there is no VLLMDeployment in the namespace {namespace}")
    return StatusList(deployments=[status_report(parse_as(VLLMDeployment, each)) for each in manifests])


async def show(reader: StatusReader, output: Format) -> Report:
    latest = await reader.remote.read()
    await reader.refresh()
    report = reader.report(latest)
    print_report(report, output, lambda shown: ReportWriter().show(_view(shown)))
    return report


async def watch(reader: StatusReader, output: Format, limit: float | None) -> Report:
    """The report that ends it: Healthy, Completed or RolledBack."""
    try:
        async with (
            _display(reader, output) as update,
            asyncio.timeout(limit),
            aclosing(reader.remote.follow()) as changes,
        ):
            while True:
                latest = await anext(changes)
                await update(latest)
                if (report := reader.report(latest)).has_ended:
                    return report
    except TimeoutError:
        raise CommandError(f"{reader.title} did not end within {limit:g}s") from None


def _view(report: Report) -> RenderableType:
    return status_view(report) if isinstance(report, StatusReport) else migration_view(report)


def _line(report: Report) -> str:
    if report.awaiting:
        return f"Waiting for the operator to see {report.awaiting}."
    return status_line(report) if isinstance(report, StatusReport) else migration_line(report)


def _display(reader: StatusReader, output: Format) -> AbstractAsyncContextManager[Show]:
    if output is Format.TABLE and Console().is_interactive and sys.stdout.isatty():
        return _live_view(reader)
    return _log(reader, output)


@asynccontextmanager
async def _log(reader: StatusReader, output: Format) -> AsyncIterator[Show]:
    last: Report | str | None = None

    async def update(latest: Steered) -> None:
        nonlocal last
        report = reader.report(latest)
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
async def _live_view(reader: StatusReader) -> AsyncIterator[Show]:
    reading = asyncio.Lock()
    latest: Steered | None = None

    async def draw() -> None:
        async with reading:
            with suppress(KubeError):  # The watch reports an outage. Until it ends, the last pods stay.
                await reader.refresh()
        if latest:
            live.update(_view(reader.report(latest)), refresh=True)

    async def update(changed: Steered) -> None:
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
