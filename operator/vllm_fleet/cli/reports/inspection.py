"""What an inspection found, for scripts and for people."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from vllm_fleet.api.base import Model
from vllm_fleet.api.findings import Finding, Severity
from vllm_fleet.api.status import PoolStatus
from vllm_fleet.cli.reports.check import NodeVerdict
from vllm_fleet.cli.reports.page import ABSENT, ReportWriter
from vllm_fleet.util.text import count

if TYPE_CHECKING:
    from vllm_fleet.inspection.checks.report import Inspection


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


class InspectReport(Contents):
    findings: list[Finding]
    eligible: bool | None = None
    pools: list[PoolStatus] | None = None
    nodes: list[NodeVerdict] | None = None


def contents(inspection: "Inspection", cpu: str | None) -> Contents:
    return Contents(
        cpu=cpu,
        site=inspection.site,
        vllm=inspection.vllm,
        torch=inspection.torch,
        cuda=inspection.cuda,
        cuda_origin=inspection.cuda_origin,
        architectures=list(inspection.architectures) or None,
        architectures_origin=inspection.architectures_origin,
        ptx=list(inspection.ptx),
        libraries=[LibraryReport(**asdict(each)) for each in inspection.libraries],
        compat=[CompatReport(**asdict(each)) for each in inspection.compat],
    )


def print_inspection(page: ReportWriter, inspection: "Inspection") -> None:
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


def print_tally(page: ReportWriter, findings: Sequence[Finding]) -> None:
    errors = sum(finding.severity is Severity.ERROR for finding in findings)
    page.gap()
    tally = f"{count(errors, 'error')}, {count(len(findings) - errors, 'warning')}."
    page.text(tally, style="red" if errors else "green")
