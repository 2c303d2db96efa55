"""The command line of `audit`."""

from typing import Annotated

import typer

from vllm_fleet.cli.errors import NEGATIVE_ANSWER
from vllm_fleet.cli.options import Context, Format, Kubeconfig, OnlyNamespace, Output


def audit(
    set_driver: Annotated[
        list[str] | None,
        typer.Option(metavar="POOL=VERSION", help="What if this pool had this driver? Repeatable."),
    ] = None,
    remove_pool: Annotated[
        list[str] | None, typer.Option(metavar="POOL", help="What if this pool were gone? Repeatable.")
    ] = None,
    output: Output = Format.TABLE,
    namespace: OnlyNamespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """List the GPU workloads that are, or could be, on a node that cannot run them."""
    import asyncio

    from vllm_fleet.cli.audit.run import print_audit, read_what_if, run_audit
    from vllm_fleet.cli.output import print_report

    what_if = read_what_if(set_driver or (), remove_pool or ())
    report = asyncio.run(run_audit(what_if, namespace or None, kubeconfig, context))
    print_report(report, output, print_audit)
    if any(entry.is_trouble for entry in report.workloads):
        raise typer.Exit(NEGATIVE_ANSWER)
