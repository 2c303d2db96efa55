"""The command line of `report`."""

from enum import StrEnum
from typing import Annotated

import typer

from vllm_fleet.cli.options import Context, Kubeconfig, filename_option


class Form(StrEnum):
    MARKDOWN = "markdown"
    HTML = "html"


def report(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="A CUDAMigration. Default: the only one.")
    ] = None,
    files: Annotated[
        list[str] | None,
        filename_option(
            "Use this output of `kubectl get cudamigration,vllm -A -o yaml` instead of a cluster."
        ),
    ] = None,
    output: Annotated[
        Form, typer.Option("--output", "-o", case_sensitive=False, help="For a ticket, or as one page.")
    ] = Form.MARKDOWN,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Write a migration down: what moved, how it compared, and how to roll it back."""
    import asyncio
    import sys
    from datetime import UTC, datetime

    from vllm_fleet.cli.remote import migration_name
    from vllm_fleet.cli.report import source
    from vllm_fleet.cli.report.content import record
    from vllm_fleet.cli.report.html import html
    from vllm_fleet.cli.report.markdown import markdown

    wanted = None if name is None else migration_name(name)
    if files:
        migration, deployments = source.from_files(wanted, files)
    else:
        migration, deployments = asyncio.run(source.from_cluster(wanted, kubeconfig, context))
    # A file says nothing of what has happened since it was saved.
    written = record(migration, deployments, context, now=None if files else datetime.now(UTC))
    sys.stdout.write(html(written) if output is Form.HTML else markdown(written))
