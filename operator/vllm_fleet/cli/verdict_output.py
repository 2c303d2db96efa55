"""What `check` and `inspect` both print: the contents of an image, and the verdict on each node."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from vllm_fleet.api.base import Model
from vllm_fleet.api.findings import Finding, Severity, Verdict
from vllm_fleet.api.status import PoolStatus
from vllm_fleet.cli.output import ReportWriter, cell
from vllm_fleet.compat.placement import NodeGroupResult
from vllm_fleet.util.text import count, some
from vllm_fleet.workloads.check import CheckResult

if TYPE_CHECKING:
    from vllm_fleet.inspection.checks.report import Inspection


_COLOURS = {Verdict.NATIVE: "green", Verdict.INCOMPATIBLE: "red"}


class LibraryReport(Model):
    path: str
    package: str
    machine_code: list[str]
    ptx: list[str]


class CompatReport(Model):
    path: str
    driver: str
    cuda: str | None
    branches: list[int]
    origin: str | None


class Contents(Model):
    cpu: str | None
    site: str | None
    vllm: str | None
    torch: str | None
    cuda: str | None
    cuda_origin: str | None
    architectures: list[str] | None
    architectures_origin: str | None
    ptx: list[str]
    libraries: list[LibraryReport]
    compat: list[CompatReport]


class NodeVerdict(Model):
    name: str
    pool: str
    verdict: Verdict
    eligible: bool
    reasons: list[Finding]


def node_verdicts(answer: CheckResult) -> list[NodeVerdict]:
    nodes = (
        NodeVerdict(
            name=name,
            pool=group.node_class.pool.name,
            verdict=group.verdict,
            eligible=group.eligible,
            reasons=list(group.reasons),
        )
        for group in answer.groups
        for name in group.nodes
    )
    return sorted(nodes, key=lambda node: node.name)


def contents(inspection: "Inspection", cpu: str | None) -> Contents:
    architectures = inspection.architectures or None
    return Contents.model_validate(asdict(inspection) | {"cpu": cpu, "architectures": architectures})


def print_contents(page: ReportWriter, inspection: "Inspection") -> None:
    packages = (("vLLM", inspection.vllm), ("PyTorch", inspection.torch))
    held = " and ".join(f"{name} {version}" if version else f"no {name}" for name, version in packages)
    page.text(held + (f" in {inspection.site}" if inspection.site else ""), lead="Holds    ")
    page.text(" ".join(inspection.ptx) or "none in the general kernels", lead="PTX      ")
    for each in inspection.compat:
        branches = ", ".join(map(str, each.branches)) or "unknown"
        page.text(f"{each.path}, for the driver branches {branches}", lead="Compat   ")
    if not inspection.compat:
        page.text("no cuda-compat libraries", lead="Compat   ")


def _print_tally(page: ReportWriter, findings: Sequence[Finding]) -> None:
    errors = sum(finding.severity is Severity.ERROR for finding in findings)
    page.gap()
    tally = f"{count(errors, 'error')}, {count(len(findings) - errors, 'warning')}."
    page.text(tally, style="red" if errors else "green")


def print_verdict(page: ReportWriter, answer: CheckResult) -> None:
    for finding in answer.findings:
        _print_findings(page, f"{finding.severity}: {finding.code}", [finding])
    if answer.has_cluster:
        _print_nodes(page, answer)
    else:
        _print_tally(page, answer.findings)


def _print_nodes(page: ReportWriter, answer: CheckResult) -> None:
    pools = answer.pools
    if pools:
        page.gap()
        page.table(("POOL", "VERDICT", "ELIGIBLE", "REASON"), map(_row, pools))
    for pool in pools:
        _print_reasons(
            page, pool, [group for group in answer.groups if group.node_class.pool.name == pool.name]
        )
    eligible, total = sum(pool.eligible_nodes for pool in pools), sum(pool.nodes for pool in pools)
    page.gap()
    awaited = [group.node_class.pool.name for group in answer.groups if group.eligible and not group.nodes]
    more = f", and new nodes of {some(awaited)}" if awaited else ""
    page.text(
        f"Eligible: {eligible} of {count(total, 'GPU node')}{more}.",
        style="green" if answer.eligible else "red",
    )
    if decision := answer.decision:
        page.text(decision.outcome, lead="Gate: ", style="bold")
        for line in filter(None, (decision.denial, *decision.warnings)):
            page.text(line, lead="  ")


def _row(pool: PoolStatus) -> Sequence[object]:
    codes = list(dict.fromkeys(reason.code for reason in pool.reasons))
    more = f" +{len(codes) - 1}" if len(codes) > 1 else ""
    verdict = cell(pool.verdict, _COLOURS.get(pool.verdict, "yellow"))
    return pool.name, verdict, f"{pool.eligible_nodes}/{pool.nodes}", "".join(codes[:1]) + more


def _print_reasons(page: ReportWriter, pool: PoolStatus, groups: Sequence[NodeGroupResult]) -> None:
    # From the groups, since a pool's own list is cut short to fit a status.
    nodes: dict[Finding, list[str]] = defaultdict(list, {reason: [] for reason in pool.reasons})
    for group in groups:
        for reason in group.reasons:
            nodes[reason] += group.nodes
    by_heading: dict[str, list[Finding]] = defaultdict(list)
    for reason, names in nodes.items():
        where = "" if len(names) in (0, pool.nodes) else f" on {some(sorted(names))}"
        by_heading[f"{pool.name}: {reason.code}{where}"].append(reason)
    for heading, reasons in by_heading.items():
        _print_findings(page, heading, reasons)


def _print_findings(page: ReportWriter, heading: str, findings: Sequence[Finding]) -> None:
    page.gap()
    page.text(heading, style="bold")
    for finding in findings:
        page.text(finding.message, lead="  ")
    for fix in dict.fromkeys(finding.fix for finding in findings):
        page.text(fix, lead="  Fix: ")
