"""Scans a path, has it judged, and prints the answer."""

import asyncio
from collections import Counter
from pathlib import Path

from vllm_fleet.api.findings import Finding
from vllm_fleet.api.status import PoolStatus
from vllm_fleet.cli.cluster import ClusterSource
from vllm_fleet.cli.errors import CommandError
from vllm_fleet.cli.options import Format
from vllm_fleet.cli.output import ABSENT, ReportWriter, print_data
from vllm_fleet.cli.progress import showing
from vllm_fleet.cli.verdict_output import (
    Contents,
    NodeVerdict,
    contents,
    node_verdicts,
    print_contents,
    print_verdict,
)
from vllm_fleet.compat.images.image import ANY_CPU, ImageFacts, measured_build
from vllm_fleet.compat.models.settings import Settings
from vllm_fleet.compat.nodes.fleet import Fleet
from vllm_fleet.inspection.checks.facts import measured
from vllm_fleet.inspection.checks.records import Tree
from vllm_fleet.inspection.checks.report import Inspection, inspect
from vllm_fleet.inspection.readers.errors import ScanError
from vllm_fleet.inspection.readers.local import scan_path
from vllm_fleet.workloads.check import CheckResult, check_image, with_image_findings


class InspectReport(Contents):
    findings: list[Finding]
    eligible: bool | None = None
    pools: list[PoolStatus] | None = None
    nodes: list[NodeVerdict] | None = None


def inspect_path(path: str, settings: Settings, source: ClusterSource | None, output: Format) -> bool:
    """Returns whether all is well."""
    fleet = asyncio.run(_fleet(source)) if source else None  # First, since the scan is the slow part.
    tree = _scan(path)
    cpus = Counter(library.cpu for _, library in tree.libraries())
    inspection, cpu = inspect(tree, settings), max(sorted(cpus), key=cpus.__getitem__, default=None)
    answer = _judged(inspection, cpu, settings, fleet)
    if output is Format.TABLE:
        page = ReportWriter()
        _print_inspection(page, inspection)
        print_verdict(page, answer)
    else:
        report = InspectReport(**dict(contents(inspection, cpu)), findings=answer.findings)
        if answer.has_cluster:
            pools, nodes = answer.pools, node_verdicts(answer)
            report = report.model_copy(update={"eligible": answer.eligible, "pools": pools, "nodes": nodes})
        print_data(report, output)
    return answer.eligible


async def _fleet(source: ClusterSource) -> Fleet:
    async with source.open() as cluster:
        return cluster.fleet


def _scan(path: str) -> Tree:
    if not path:
        raise CommandError("PATH is empty")
    try:
        with showing("Reading") as progress:
            return scan_path(Path(path), progress)
    except ScanError as error:
        raise CommandError(str(error)) from error


def _judged(inspection: Inspection, cpu: str | None, settings: Settings, fleet: Fleet | None) -> CheckResult:
    if fleet is None:
        return with_image_findings(CheckResult([]), inspection.findings, has_cluster=False)
    variables = {name: value or "" for name, value in settings.env}
    facts = ImageFacts((measured_build(measured(inspection, cpu or ANY_CPU)),))
    result = check_image(facts.run_with(variables).started_with(settings), fleet)
    return with_image_findings(result, inspection.findings, has_cluster=True)


def _print_inspection(page: ReportWriter, inspection: Inspection) -> None:
    cuda, kernels = inspection.cuda, " ".join(inspection.architectures)
    page.text(f"{cuda} (from {inspection.cuda_origin})" if cuda else "unknown", lead="CUDA     ")
    page.text(
        f"{kernels} (from {inspection.architectures_origin})" if kernels else "unknown", lead="Kernels  "
    )
    print_contents(page, inspection)
    if inspection.libraries:
        page.gap()
        rows = (
            (
                each.path.removeprefix(f"{inspection.site}/"),
                " ".join(each.machine_code) or ABSENT,
                " ".join(each.ptx) or ABSENT,
            )
            for each in inspection.libraries
        )
        page.table(("NAME", "MACHINE CODE", "PTX"), rows)
