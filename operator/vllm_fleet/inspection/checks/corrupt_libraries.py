"""Libraries that could not be read to their end, or that are gone."""

from collections import defaultdict

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding, Severity, warning
from vllm_fleet.inspection.checks.messages import a_few, reinstalling, titled
from vllm_fleet.inspection.checks.stack import Stack
from vllm_fleet.inspection.checks.startup import Startup, is_needed_at_start

# How the reader says that a library, which may well be sound, is laid out in a way that it cannot follow.
_READERS_LIMIT = "within the memory limit"


def damage_findings(stack: Stack, startup: Startup) -> list[Finding]:
    essential = {path for path in stack.libraries if is_needed_at_start(stack.name_of(path))}
    essential.update(startup.process.libraries)
    essential.update(*(each.load.libraries for each in startup.extensions if each.is_essential))
    by_package: dict[str | None, dict[str, str]] = defaultdict(dict)
    unread = []
    for path, library in stack.tree.libraries():
        if library.damage and _READERS_LIMIT in library.damage:
            unread.append(f"{path} ({library.damage})")
        elif library.damage:
            by_package[stack.owner_of(path)][path] = library.damage
    findings = [_damaged(stack, package, reasons, essential) for package, reasons in by_package.items()]
    return [*findings, _not_checked(unread)] if unread else findings


def kernel_findings(stack: Stack) -> list[Finding]:
    """A warning, since the checkout of an editable install may be mounted at start."""
    has_kernels = any("/vllm/_C" in path for path in stack.tree.entries)
    if has_kernels or "vllm" not in stack.distributions or not stack.torch_cuda:
        return []
    return [
        warning(
            Code.KERNELS_NOT_FOUND,
            f"{titled(stack, 'vllm')} has no compiled kernels here, so they were not checked."
            " Without them it cannot start on an NVIDIA GPU.",
            f"If it is an editable install, include its checkout. Else run `{reinstalling(stack, 'vllm')}`.",
        )
    ]


def _damaged(stack: Stack, package: str | None, reasons: dict[str, str], essential: set[str]) -> Finding:
    paths = sorted(reasons, key=lambda path: (path not in essential, path))
    return Finding(
        code=Code.LIBRARY_DAMAGED,
        severity=Severity.ERROR if paths[0] in essential else Severity.WARNING,
        message=f"Damaged, and so checked only in part: {a_few(f'{p} ({reasons[p]})' for p in paths)}.",
        fix=f"Install it again: `{reinstalling(stack, package)}`."
        if package and package in stack.distributions
        else "Install the package that it belongs to again.",
    )


def _not_checked(libraries: list[str]) -> Finding:
    return warning(
        Code.LIBRARY_NOT_CHECKED,
        f"Not checked, though possibly sound: {a_few(libraries)}.",
        "Run `ldd` on it where it is installed, to see whether it finds what it needs.",
    )
