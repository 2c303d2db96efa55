"""vllm-fleet status"""

from typing import Annotated

import typer

from vllm_fleet.cli.errors import NEGATIVE_ANSWER, CommandError
from vllm_fleet.cli.options import Context, Format, Kubeconfig, Namespace, Output, Timeout


def status(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[NAME]", help="A VLLMDeployment, or migration/NAME. Default: list the namespace's."
        ),
    ] = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Follow the rollout to its end.")] = False,
    timeout: Timeout = "0",
    output: Output = Format.TABLE,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show a rollout: its steps, weights, pods and checks. Or a migration's waves.

    Exits with 1 if it is RolledBack, Blocked or Degraded. With --watch, waits for Healthy or
    Completed (0), or RolledBack (1).
    """
    import asyncio
    from functools import partial

    from vllm_fleet.cli import watching
    from vllm_fleet.cli.inputs.deployments import DeploymentSource
    from vllm_fleet.cli.inputs.migrations import MigrationSource, names_a_migration
    from vllm_fleet.cli.inputs.timeouts import read_timeout
    from vllm_fleet.cli.reports.page import print_data
    from vllm_fleet.cli.reports.status import StatusList, status_report
    from vllm_fleet.cli.reports.status_tables import print_deployments

    source, limit = DeploymentSource(kubeconfig, context, namespace), read_timeout(timeout)
    if limit and not watch:
        raise CommandError("--timeout needs --watch")

    async def is_in_trouble(reference: str) -> bool:
        present = partial(watching.watch, limit=limit) if watch else watching.show
        if names_a_migration(reference):
            async with MigrationSource(kubeconfig, context, namespace).open(reference) as migration:
                return (await present(watching.MigrationWatch(migration), output)).is_in_trouble
        async with source.open(reference) as remote:
            return (await present(watching.RolloutWatch(remote), output)).is_in_trouble

    if name is not None:
        if asyncio.run(is_in_trouble(name)):
            raise typer.Exit(NEGATIVE_ANSWER)
        return
    if watch:
        raise CommandError("--watch needs the NAME of a VLLMDeployment")
    reports = [status_report(deployment) for deployment in asyncio.run(source.read_all())]
    if output is Format.TABLE:
        print_deployments(reports)
    else:
        print_data(StatusList(deployments=reports), output)
