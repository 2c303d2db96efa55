"""The command line of `diagnose`."""

from typing import Annotated

import typer

from vllm_fleet.cli.errors import NEGATIVE_ANSWER
from vllm_fleet.cli.options import Context, Format, Kubeconfig, Namespace, Output


def diagnose(
    target: Annotated[
        str, typer.Argument(metavar="POD|FILE|-", help="A pod (NAME or pod/NAME), or a saved log.")
    ],
    container: Annotated[
        str | None,
        typer.Option(
            "--container", "-c", metavar="NAME", help="The container. Default: the one that failed."
        ),
    ] = None,
    output: Output = Format.TABLE,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Say why vLLM crashed, and how to fix it.

    Exits with 0 if there is no sign of a failure, 1 if there is one, and 2 on an error.
    """
    from vllm_fleet.cli.diagnose.run import diagnose_file, names_a_file, print_diagnosis
    from vllm_fleet.cli.output import print_report
    from vllm_fleet.diagnosis.advice import diagnosis_report

    if names_a_file(target):
        report = diagnosis_report(diagnose_file(target))
    else:
        import asyncio

        from vllm_fleet.cli.diagnose.pod import diagnose_pod

        report = asyncio.run(diagnose_pod(target, container, namespace, kubeconfig, context))
    print_report(report, output, print_diagnosis)
    if report.evidence:
        raise typer.Exit(NEGATIVE_ANSWER)
