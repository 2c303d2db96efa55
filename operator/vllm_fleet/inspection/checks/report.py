"""Everything that a tree says about its CUDA stack."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from vllm_fleet.api.findings import Finding, Severity
from vllm_fleet.compat.models.settings import NO_SETTINGS, Settings
from vllm_fleet.inspection.checks.abi import abi_findings
from vllm_fleet.inspection.checks.architectures import LibraryCode, general_kernels, library_code, names
from vllm_fleet.inspection.checks.compat_libraries import CompatLibrary, compat_libraries
from vllm_fleet.inspection.checks.corrupt_libraries import damage_findings, kernel_findings
from vllm_fleet.inspection.checks.cuda_version import cuda_version
from vllm_fleet.inspection.checks.features import feature_findings, requested_packages
from vllm_fleet.inspection.checks.pins import pin_findings
from vllm_fleet.inspection.checks.records import Tree
from vllm_fleet.inspection.checks.runtimes import runtime_findings
from vllm_fleet.inspection.checks.stack import Stack
from vllm_fleet.inspection.checks.startup import start

_LOADER_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD")


@dataclass(frozen=True)
class Inspection:
    site: str | None = None
    """The site-packages that was judged."""
    vllm: str | None = None
    torch: str | None = None
    cuda: str | None = None
    """Major and minor, such as "13.0"."""
    cuda_origin: str | None = None
    architectures: tuple[str, ...] = ()
    """What the general kernels have machine code for, such as "9.0"."""
    architectures_origin: str | None = None
    ptx: tuple[str, ...] = ()
    """What the general kernels have PTX for."""
    libraries: tuple[LibraryCode, ...] = ()
    compat: tuple[CompatLibrary, ...] = ()
    findings: tuple[Finding, ...] = ()
    """Errors first."""


def inspect(tree: Tree, settings: Settings = NO_SETTINGS) -> Inspection:
    given = {name: value for name, value in settings.env if name in _LOADER_VARIABLES and value is not None}
    stack = Stack(replace(tree, env={**tree.env, **given}))
    startup = start(stack, requested_packages(stack, settings))
    mismatches = abi_findings(stack, startup)
    proven = {package for package, finding in mismatches.items() if finding.severity == Severity.ERROR}
    cuda, kernels = cuda_version(stack, startup.process), general_kernels(stack)
    findings = [
        *runtime_findings(stack, startup),
        *mismatches.values(),
        *filter(None, [kernels.conflict]),
        *damage_findings(stack, startup),
        *kernel_findings(stack),
        *pin_findings(stack, settings, lacking_symbols=proven),
        *feature_findings(stack, settings),
    ]
    return Inspection(
        site=stack.site,
        vllm=stack.version_of("vllm"),
        torch=stack.version_of("torch"),
        cuda=str(cuda.value) if cuda else None,
        cuda_origin=cuda.origin if cuda else None,
        architectures=names(kernels.machine_code),
        architectures_origin=kernels.origin,
        ptx=names(kernels.ptx),
        libraries=library_code(stack),
        compat=compat_libraries(tree),
        findings=tuple(sorted(findings, key=lambda finding: finding.severity != Severity.ERROR)),
    )


def across_platforms(by_cpu: Mapping[str, Sequence[Finding]]) -> Iterator[Finding]:
    """Each once, with its platform unless all have it."""
    for finding in dict.fromkeys(finding for findings in by_cpu.values() for finding in findings):
        cpus = [cpu for cpu, findings in by_cpu.items() if finding in findings]
        where = "" if len(cpus) == len(by_cpu) else f"On {' and '.join(cpus)}: "
        yield finding.model_copy(update={"message": where + finding.message})
