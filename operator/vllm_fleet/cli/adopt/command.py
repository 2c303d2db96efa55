"""The command line of `adopt`."""

from typing import Annotated

import typer

from vllm_fleet.cli import terminal
from vllm_fleet.cli.errors import CommandError
from vllm_fleet.cli.options import Context, Format, Kubeconfig, Namespace, Recursive, filename_option


def adopt(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[DEPLOYMENT]", help="A Deployment that runs vLLM: chat, or deployment/chat."),
    ] = None,
    files: Annotated[
        list[str] | None,
        filename_option(
            "Read it and its Service from a file, a folder or -, not the cluster. May be repeated."
        ),
    ] = None,
    recursive: Recursive = False,
    output: Annotated[
        Format, typer.Option("--output", "-o", case_sensitive=False, metavar="yaml|json", help="The format.")
    ] = Format.YAML,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Print the VLLMDeployment for an existing vLLM Deployment. It changes nothing.

    What could not be carried over goes to standard error.
    """
    import asyncio

    from vllm_fleet.api.validation import valid_deployment
    from vllm_fleet.cli.adopt.source import from_cluster, from_files
    from vllm_fleet.cli.output import print_manifest
    from vllm_fleet.workloads.adopt.convert import convert

    if files:
        deployment, related = from_files(files, name, namespace, recursive=recursive)
    elif name:
        deployment, related = asyncio.run(from_cluster(name, namespace, kubeconfig, context))
    else:
        raise CommandError("adopt takes a DEPLOYMENT, or -f FILE")
    try:
        adoption = convert(deployment, related)
        valid_deployment(adoption.manifest, adoption.manifest["metadata"]["name"])
    except ValueError as error:
        raise CommandError(f"Deployment {deployment['metadata']['name']}: {error}") from error

    print_manifest(adoption.manifest, Format.JSON if output is Format.JSON else Format.YAML)
    for change in dict.fromkeys(adoption.notes.changes):
        terminal.note(change)
    for warning in dict.fromkeys(adoption.notes.warnings):
        terminal.warn(warning)
