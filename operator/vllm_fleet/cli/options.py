"""The options that several commands share, spelled as kubectl spells them."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from vllm_fleet.cli.errors import CommandError


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    YAML = "yaml"


Kubeconfig = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="The kubeconfig. Default: $KUBECONFIG, then ~/.kube/config."),
]
Context = Annotated[str | None, typer.Option(metavar="NAME", help="The kubeconfig context to use.")]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", metavar="NAME", help="The namespace.")]
Output = Annotated[
    Format, typer.Option("--output", "-o", case_sensitive=False, help="How to print the report.")
]
NodesFile = Annotated[
    str | None,
    typer.Option(
        "--nodes",
        metavar="FILE",
        help="Use this output of `kubectl get nodes -o json`, or nvidia-smi's CSV, instead of a cluster.",
    ),
]
Variables = Annotated[
    list[str] | None,
    typer.Option("--env", metavar="K=V", help="A variable that the pod would set. May be repeated."),
]
OnlyNamespace = Annotated[
    str | None, typer.Option("--namespace", "-n", metavar="NAME", help="Only this one. Default: all.")
]
VllmArguments = Annotated[
    list[str] | None, typer.Argument(metavar="[-- VLLM_ARGS]", help="What would follow `vllm serve`.")
]
Recursive = Annotated[bool, typer.Option("--recursive", "-R", help="Read the subfolders of -f too.")]
Name = Annotated[str, typer.Argument(metavar="NAME", help="A VLLMDeployment: chat, or vllm/chat.")]
SteeredName = Annotated[
    str, typer.Argument(metavar="NAME", help="A VLLMDeployment, such as chat, or migration/NAME.")
]
Timeout = Annotated[
    str, typer.Option(metavar="DURATION", help="How long to wait, such as 90s or 1h. 0 is without limit.")
]


def filename_option(description: str) -> Any:
    return typer.Option("--filename", "-f", metavar="FILE", help=description)


def read_variables(assignments: list[str]) -> dict[str, str]:
    parts = [assignment.partition("=") for assignment in assignments]
    for number, (name, equals, _) in enumerate(parts, 1):
        if not name or not equals:  # It is not quoted, since it may be a secret.
            raise CommandError(f"--env takes NAME=VALUE, and number {number} is not that")
    return {name: value for name, _, value in parts}
