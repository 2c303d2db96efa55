"""The GPU architectures that are compiled in."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding
from vllm_fleet.compat.images.kernels import Target
from vllm_fleet.inspection.checks.messages import reinstalling, titled
from vllm_fleet.inspection.checks.records import DeviceCode, Library
from vllm_fleet.inspection.checks.stack import Stack

# The libraries that hold the kernels every model needs. The others serve some cards or some models.
_GENERAL = {
    "vllm": re.compile(r"vllm/_(moe_)?C(_stable_libtorch)?\.[^/]*"),
    "torch": re.compile(r"torch/lib/libtorch_cuda\.so"),
}
# A target is general if it has this share of the objects that the library's commonest target has.
# In released wheels a general target has 0.28 or more, and a stray one 0.02.
_GENERAL_SHARE = 0.1
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class LibraryCode:
    path: str
    package: str
    machine_code: tuple[str, ...]
    """Such as "9.0" and "9.0a"."""
    ptx: tuple[str, ...]


@dataclass(frozen=True)
class GeneralKernels:
    machine_code: tuple[Target, ...] = ()
    ptx: tuple[Target, ...] = ()
    origin: str | None = None
    conflict: Finding | None = None

    def serve(self, target: Target) -> bool:
        by_jit = (ptx for ptx in self.ptx if not ptx.suffix and ptx <= target)
        return _covers(self.machine_code, target) or any(by_jit)


def library_code(stack: Stack) -> tuple[LibraryCode, ...]:
    """Every target of each library that has any. NVIDIA's own libraries are left out."""
    return tuple(
        LibraryCode(
            path,
            stack.owner_of(path) or "",
            names(_target(code) for code in library.device_code if not code.is_ptx),
            names(_target(code) for code in library.device_code if code.is_ptx),
        )
        for path, library in stack.libraries.items()
        if library.device_code and not stack.name_of(path).startswith("nvidia/")
    )


def names(targets: Iterable[Target]) -> tuple[str, ...]:
    return tuple(map(str, sorted(set(targets))))


def general_kernels(stack: Stack) -> GeneralKernels:
    """vLLM's, less those that PyTorch has no kernels for. PyTorch's, if there is no vLLM."""
    vllm, torch = _of_package(stack, "vllm"), _of_package(stack, "torch")
    if "vllm" not in stack.distributions and not stack.libraries_of("vllm"):
        return torch
    if not vllm.machine_code or not torch.machine_code:
        return vllm
    both = _common([vllm, torch])
    ptx = tuple(filter(torch.serve, vllm.ptx))
    if both == vllm.machine_code:
        return GeneralKernels(both, ptx, vllm.origin)
    origin = f"{vllm.origin}, less what {titled(stack, 'torch')} has no kernels for"
    return GeneralKernels(both, ptx, origin, None if both else _conflict(stack, vllm, torch))


def _of_package(stack: Stack, package: str) -> GeneralKernels:
    libraries = {
        name: library
        for path, library in stack.libraries_of(package).items()
        if _GENERAL[package].fullmatch(name := stack.name_of(path))
    }
    # A list that we know in part would condemn cards that the rest of it covers.
    if any(library.damage for library in libraries.values()):
        return GeneralKernels()
    parts = {name: part for name, lib in libraries.items() if (part := _of_library(lib)).machine_code}
    if not parts:
        return GeneralKernels()
    ptx = set.intersection(*(set(part.ptx) for part in parts.values()))
    return GeneralKernels(_common(list(parts.values())), tuple(sorted(ptx)), ", ".join(parts))


def _of_library(library: Library) -> GeneralKernels:
    code = [each for each in library.device_code if _is_card(each)]
    counts = {_target(each): each.objects for each in code if not each.is_ptx}
    ptx_counts = {_target(each): each.objects for each in code if each.is_ptx}
    most = max(counts.values(), default=0)
    frequent = [
        target for target, count in counts.items() if count >= max(most * _GENERAL_SHARE, min(most, 2))
    ]

    def is_special(target: Target) -> bool:
        if target.suffix:
            return any(other.major == target.major and not other.suffix for other in frequent)
        # Marlin's kernels are built for 8.0+PTX, even where the build asks only for newer cards.
        has_newer = any((other.major, other.minor) > (target.major, target.minor) for other in frequent)
        is_everywhere = 0 < library.fatbins * _NEARLY_ALL <= counts[target]
        return ptx_counts.get(target, 0) >= counts[target] and has_newer and not is_everywhere

    general = {target: counts[target] for target in frequent if not is_special(target)}
    ptx = (target for target, count in ptx_counts.items() if count >= general.get(target, most) * _NEARLY_ALL)
    return GeneralKernels(tuple(sorted(general)), tuple(sorted(ptx)))


def _common(parts: Sequence[GeneralKernels]) -> tuple[Target, ...]:
    """The first's targets that all serve, and what the others add: 8.0 and 8.6 have 8.6 in common."""
    common: list[Target] = []
    for part in parts:
        served = [target for target in part.machine_code if all(other.serve(target) for other in parts)]
        common += [t for t in served if _covers(parts[0].machine_code, t) and not _covers(common, t)]
    return tuple(sorted(common))


def _covers(built: Iterable[Target], target: Target) -> bool:
    return any(t.major == target.major and set(target.minors) <= set(t.minors) for t in built)


def _is_card(code: DeviceCode) -> bool:
    return 10 <= code.architecture < 1000


def _target(code: DeviceCode) -> Target:
    return Target(*divmod(code.architecture, 10), code.suffix)


def _conflict(stack: Stack, vllm: GeneralKernels, torch: GeneralKernels) -> Finding:
    ours, theirs = (" ".join(names(kernels.machine_code)) for kernels in (vllm, torch))
    return Finding(
        code=Code.ARCHITECTURE_NOT_IN_IMAGE,
        message=f"No card can run both {titled(stack, 'vllm')}, with kernels for {ours},"
        f" and {titled(stack, 'torch')}, with kernels for {theirs}.",
        fix="Build both with your cards in TORCH_CUDA_ARCH_LIST, or install the released builds:"
        f" `{reinstalling(stack, 'vllm', 'torch')}`.",
    )
