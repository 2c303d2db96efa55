"""The command line of `status`."""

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

    from vllm_fleet.cli.output import print_report
    from vllm_fleet.cli.remote import Connection, names_a_migration, read_timeout
    from vllm_fleet.cli.status import run
    from vllm_fleet.cli.status.rollout_view import print_deployments

    connection, limit = Connection(kubeconfig, context, namespace), read_timeout(timeout)
    if limit and not watch:
        raise CommandError("--timeout needs --watch")

    async def present(reference: str) -> run.Report:
        open_remote = connection.migration if names_a_migration(reference) else connection.deployment
        async with open_remote(reference) as remote:
            reader = run.StatusReader(remote)
            return await (run.watch(reader, output, limit) if watch else run.show(reader, output))

    if name is None:
        if watch:
            raise CommandError("--watch needs the NAME of a VLLMDeployment")
        print_report(asyncio.run(run.list_deployments(connection)), output, print_deployments)
    elif asyncio.run(present(name)).is_in_trouble:
        raise typer.Exit(NEGATIVE_ANSWER)
