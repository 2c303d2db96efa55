"""Everything that a tree says about its CUDA stack."""

from dataclasses import dataclass

from vllm_fleet.api.findings import Finding
from vllm_fleet.compat.settings import NO_SETTINGS, Settings
from vllm_fleet.inspection.architectures import LibraryCode
from vllm_fleet.inspection.compat_libraries import CompatLibrary
from vllm_fleet.inspection.stack import Stack
from vllm_fleet.inspection.tree import Tree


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
    return Inspection(site=Stack(tree).site)
