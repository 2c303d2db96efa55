"""The command line of `inspect`."""

from typing import Annotated

import typer

from vllm_fleet.cli.errors import NEGATIVE_ANSWER
from vllm_fleet.cli.options import (
    Context,
    Format,
    Kubeconfig,
    NodesFile,
    Output,
    Variables,
    VllmArguments,
    read_variables,
)


def inspect(
    path: Annotated[
        str, typer.Argument(metavar="PATH", help="A Python environment, a wheel, or a folder of wheels.")
    ],
    arguments: VllmArguments = None,
    env: Variables = None,
    nodes: NodesFile = None,
    cluster: Annotated[
        bool, typer.Option("--cluster", help="Judge the cluster's nodes too. --context implies it.")
    ] = False,
    output: Output = Format.TABLE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Find a broken CUDA stack in an environment or among wheels, without importing it.

    Exits with 1 on an Error finding or, if nodes are judged, when none is eligible; and with 2 on bad input.
    """
    from vllm_fleet.cli.cluster import ClusterSource
    from vllm_fleet.cli.inspect.run import inspect_path
    from vllm_fleet.cli.models import described_launch

    settings = described_launch(None, arguments or [], read_variables(env or [])).settings
    wants_nodes = cluster or nodes is not None or kubeconfig or context
    source = ClusterSource(kubeconfig, context, nodes) if wants_nodes else None
    if not inspect_path(path, settings, source, output):
        raise typer.Exit(NEGATIVE_ANSWER)
