"""Scans a path, has it judged, and prints the answer."""

import asyncio
from collections import Counter
from dataclasses import replace
from pathlib import Path

from vllm_fleet.cli.errors import CommandError
from vllm_fleet.cli.inputs.cluster import ClusterSource
from vllm_fleet.cli.judging import CheckResult, has_errors
from vllm_fleet.cli.options import Format
from vllm_fleet.cli.progress import showing
from vllm_fleet.cli.reports.check import node_verdicts
from vllm_fleet.cli.reports.check_table import print_findings, print_nodes
from vllm_fleet.cli.reports.inspection import InspectReport, contents, print_inspection, print_tally
from vllm_fleet.cli.reports.page import ReportWriter, print_data
from vllm_fleet.compat.images.image import ANY_CPU, ImageFacts, measured_build
from vllm_fleet.compat.models.settings import Settings
from vllm_fleet.compat.nodes.fleet import Fleet
from vllm_fleet.compat.placement import PodRequirements, by_pool, survey
from vllm_fleet.inspection.checks.facts import measured
from vllm_fleet.inspection.checks.report import Inspection, inspect
from vllm_fleet.inspection.checks.tree import Tree
from vllm_fleet.inspection.readers.errors import ScanError
from vllm_fleet.inspection.readers.local import scan_path


def inspect_path(path: str, settings: Settings, source: ClusterSource | None, output: Format) -> bool:
    """Returns whether all is well."""
    fleet = asyncio.run(_fleet(source)) if source else None  # First, since the scan is the slow part.
    tree = _scan(path)
    inspection, cpu = inspect(tree, settings), _cpu(tree)
    answer = _judged(inspection, cpu, settings, fleet)
    if output is Format.TABLE:
        page = ReportWriter()
        print_inspection(page, inspection)
        print_findings(page, answer.findings)
        if answer.has_cluster:
            print_nodes(page, answer)
        else:
            print_tally(page, answer.findings)
    else:
        report = InspectReport(**dict(contents(inspection, cpu)), findings=answer.findings)
        if answer.has_cluster:
            pools, nodes = by_pool(answer.groups, ()), node_verdicts(answer)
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


def _cpu(tree: Tree) -> str | None:
    cpus = Counter(library.cpu for _, library in tree.libraries())
    return max(sorted(cpus), key=cpus.__getitem__, default=None)


def _judged(inspection: Inspection, cpu: str | None, settings: Settings, fleet: Fleet | None) -> CheckResult:
    if fleet is None:
        return CheckResult([], [], model_findings=inspection.findings, has_cluster=False)
    variables = {name: value or "" for name, value in settings.env}
    facts = ImageFacts((measured_build(measured(inspection, cpu or ANY_CPU)),))
    groups = survey(PodRequirements(facts.run_with(variables).started_with(settings)), fleet)
    if has_errors(inspection.findings):
        groups = [replace(group, eligible=False) for group in groups]
    return CheckResult([], groups, model_findings=inspection.findings)
