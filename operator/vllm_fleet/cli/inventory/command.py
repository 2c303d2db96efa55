"""The command line of `inventory`."""

from typing import Annotated

import typer

from vllm_fleet.cli.options import Context, Format, Kubeconfig, NodesFile, Output


def inventory(
    nodes: NodesFile = None,
    output: Output = Format.TABLE,
    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", metavar="NAME", help="List only this namespace's workloads."),
    ] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show the GPU pools, their free GPUs and what runs there."""
    import asyncio

    from vllm_fleet.cli.cluster import ClusterSource
    from vllm_fleet.cli.inventory.run import print_inventory, read_inventory
    from vllm_fleet.cli.output import print_report

    report = asyncio.run(read_inventory(ClusterSource(kubeconfig, context, nodes), namespace or None))
    print_report(report, output, print_inventory)
