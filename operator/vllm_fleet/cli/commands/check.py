"""vllm-fleet check"""

from typing import Annotated

import typer

from vllm_fleet.cli.errors import NEGATIVE_ANSWER, CommandError
from vllm_fleet.cli.options import Context, Format, Kubeconfig, NodesFile, Output, Recursive


def check(
    image: Annotated[
        str | None, typer.Argument(metavar="[IMAGE]", help="An image, such as vllm/vllm-openai:v0.33.0.")
    ] = None,
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[-- VLLM_ARGS]", help="What would follow `vllm serve`.")
    ] = None,
    files: Annotated[
        list[str] | None,
        typer.Option(
            "--filename",
            "-f",
            metavar="FILE",
            help="Manifests to check: a file, a folder or -. May be repeated.",
        ),
    ] = None,
    recursive: Recursive = False,
    gate: Annotated[
        bool,
        typer.Option(
            "--gate", help="Judge workloads other than VLLMDeployments as the gate does under Enforce."
        ),
    ] = False,
    image_config: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Use this output of crane config, or docker or skopeo inspect, instead of a registry.",
        ),
    ] = None,
    env: Annotated[
        list[str] | None,
        typer.Option(metavar="K=V", help="A variable that the pod would set. May be repeated."),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="ID", help="A model on the hub, whose shape and size are then checked too."),
    ] = None,
    nodes: NodesFile = None,
    output: Output = Format.TABLE,
    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", metavar="NAME", help="The namespace of manifests that name none."),
    ] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Say where an image can run, and why not elsewhere.

    Exits with 0 if some node is eligible (with -f, for every workload), 1 if none is, and 2 on an error.
    """
    import asyncio

    from vllm_fleet.cli.checking import check_image, check_manifests
    from vllm_fleet.cli.inputs.cluster import ClusterSource
    from vllm_fleet.cli.inputs.files import STDIN
    from vllm_fleet.cli.inputs.manifests import read_manifests
    from vllm_fleet.cli.inputs.models import described_launch
    from vllm_fleet.cli.reports.check import check_report, manifests_report
    from vllm_fleet.cli.reports.check_table import print_answers
    from vllm_fleet.cli.reports.page import print_data

    files = files or []
    if (image is None) == (not files):
        raise CommandError("check takes either an IMAGE or -f MANIFESTS")
    if [*files, image_config, nodes].count(STDIN) > 1:
        raise CommandError("only one file can be -, since standard input is read once")
    if (gate or recursive) and not files:
        raise CommandError(f"{'--gate' if gate else '--recursive'} goes with -f MANIFESTS")
    if env and files:
        raise CommandError("--env goes with an IMAGE: manifests state their own variables")
    if model and files:
        raise CommandError("--model goes with an IMAGE: manifests name their own models")

    source = ClusterSource(kubeconfig, context, nodes)
    if image is None:
        manifests = read_manifests(files, namespace, recursive=recursive)
        answers = asyncio.run(check_manifests(manifests, image_config, source, as_gate=gate))
    else:
        variables = _variables(env or [])
        launch = described_launch(model, arguments or [], variables)
        answers = [asyncio.run(check_image(image, image_config, source, variables, launch))]

    if output is Format.TABLE:
        print_answers(answers)
    else:
        print_data(manifests_report(answers) if files else check_report(answers[0]), output)
    if not all(answer.eligible for answer in answers):
        raise typer.Exit(NEGATIVE_ANSWER)


def _variables(assignments: list[str]) -> dict[str, str]:
    parts = [assignment.partition("=") for assignment in assignments]
    for name, equals, _ in parts:
        if not name or not equals:
            raise CommandError(f"--env takes NAME=VALUE, and {name or equals!r} is not that")
    return {name: value for name, _, value in parts}
