"""`check` for people: the image, a row for each pool, and then the reasons."""

from collections.abc import Sequence

from vllm_fleet.cli.check.run import Checked
from vllm_fleet.cli.inputs.images import Image
from vllm_fleet.cli.output import ReportWriter
from vllm_fleet.cli.verdict_output import print_contents, print_verdict
from vllm_fleet.compat.images.image import ANY_CPU
from vllm_fleet.util.text import some


def print_answers(answers: Sequence[Checked]) -> None:
    page = ReportWriter()
    for index, answer in enumerate(answers):
        if index:
            page.gap()
        _print_answer(page, answer)
    if len(answers) > 1:
        page.gap()
        stuck = [answer.workload.name for answer in answers if answer.workload and not answer.result.eligible]
        is_gated = any(answer.result.decision or not answer.result.has_cluster for answer in answers)
        lacking = (
            f"Without {'a node' if is_gated else 'one'}" if answers[0].result.has_cluster else "With errors"
        )
        which = f" {lacking}: {some(stuck)}." if stuck else ""
        claim = "pass" if is_gated else "have a node"
        page.text(f"{len(answers) - len(stuck)} of {len(answers)} workloads {claim}.{which}", style="bold")


def _print_answer(page: ReportWriter, answer: Checked) -> None:
    if workload := answer.workload:
        name = "/".join(filter(None, (workload.namespace, workload.name)))
        page.text(f"{workload.kind} {name} {workload.path or ''}", lead="== ", style="bold")
    for image in answer.images:
        _print_image(page, image)
    print_verdict(page, answer.result)


def _print_image(page: ReportWriter, image: Image) -> None:
    page.text(str(image.reference), lead="Image    ")
    if image.pin.digest:
        page.text(image.pin.digest, lead="Digest   ")
    for build in image.facts.builds:
        cpu = "" if build.cpu == ANY_CPU else f" on {build.cpu}"
        cuda, kernels = build.cuda, build.kernels
        page.text(f"{cuda.value}{cpu} (from {cuda.origin})" if cuda else f"unknown{cpu}", lead="CUDA     ")
        page.text(f"{kernels} (from {kernels.origin})" if kernels else "unknown", lead="Kernels  ")
        if inspection := image.inspections.get(build.cpu):
            print_contents(page, inspection)
