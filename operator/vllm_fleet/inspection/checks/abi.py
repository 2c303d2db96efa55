"""The PyTorch symbols that an extension needs and the installed PyTorch lacks."""

from collections import defaultdict
from collections.abc import Sequence
from posixpath import basename

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding, Severity
from vllm_fleet.inspection.checks.cuda_version import cuda_of_torch, torch_build_for
from vllm_fleet.inspection.checks.messages import (
    a_few,
    compiling,
    install_command,
    pinned_version,
    reinstalling,
    titled,
)
from vllm_fleet.inspection.checks.stack import Stack
from vllm_fleet.inspection.checks.startup import Extension, Startup, at_fault
from vllm_fleet.inspection.checks.symbols import demangled

_SYMBOLS_SHOWN = 3


def abi_findings(stack: Stack, startup: Startup) -> dict[str, Finding]:
    """By package."""
    torch = stack.libraries_of("torch").values()
    if any(library.damage for library in torch):
        return {}  # Its symbols are known only in part, and the damage is a finding of its own.
    loaded = (*torch, *startup.process.libraries.values())
    provided = {symbol for library in loaded for symbol in library.torch_exports}
    lacking = {
        extension.path: symbols
        for extension in startup.extensions
        if extension.package != "torch" and (symbols := _lacking(stack, extension, provided))
    }
    by_package = defaultdict(list)
    for extension in at_fault(startup.extensions, set(lacking)):
        by_package[extension.package].append(extension)
    return {package: _finding(stack, extensions, lacking) for package, extensions in by_package.items()}


def _lacking(stack: Stack, extension: Extension, provided: set[str]) -> set[str]:
    symbols = set(stack.libraries[extension.path].torch_imports) - provided
    if not symbols:
        return symbols
    # A package may open one of its libraries by path, before another that needs it by name.
    opened_first = (lib for path, lib in stack.libraries.items() if basename(path) in extension.load.missing)
    for library in (*extension.load.libraries.values(), *opened_first):
        symbols.difference_update(library.torch_exports)
    return symbols


def _finding(stack: Stack, extensions: Sequence[Extension], lacking: dict[str, set[str]]) -> Finding:
    package = extensions[0].package
    is_essential = any(extension.is_essential for extension in extensions)
    symbols = sorted({s for e in extensions for s in lacking[e.path]}, key=lambda s: (len(s), s))
    count = "a symbol" if len(symbols) == 1 else f"{len(symbols)} symbols"
    shown = "; ".join(map(demangled, symbols[:_SYMBOLS_SHOWN]))
    return Finding(
        code=Code.TORCH_ABI_MISMATCH,
        severity=Severity.ERROR if is_essential else Severity.WARNING,
        message=(
            f"{titled(stack, package)} was built against another PyTorch. {titled(stack, 'torch')} lacks "
            f"{count} needed by {a_few(stack.name_of(extension.path) for extension in extensions)}"
            f"{', such as' if len(symbols) > _SYMBOLS_SHOWN else ':'} {shown}."
            + ("" if is_essential else " vLLM starts without it; what uses it will fail.")
        ),
        fix=_fix(stack, package),
    )


def _fix(stack: Stack, package: str) -> str:
    installed = (stack.version_of("torch") or "").partition("+")[0]
    wanted = pinned_version(stack, "vllm", "torch")
    if wanted and wanted.partition("+")[0] != installed:
        command = install_command("torch", wanted, torch_build_for(stack, "vllm"))
        return f"Install the PyTorch that {titled(stack, 'vllm')} pins: `{command}`."
    if cuda_of_torch(stack) is None and (cuda := torch_build_for(stack, "vllm")):
        return f"This PyTorch is built without CUDA. Run `{install_command('torch', installed, cuda)}`."
    if package == "vllm":
        command = reinstalling(stack, "vllm", "torch")
        return f"Rebuild vLLM against this PyTorch, or install both anew: `{command}`."
    if version := pinned_version(stack, "vllm", package):
        command = install_command(package, version, str(stack.torch_cuda) if stack.torch_cuda else None)
        return f"Install the {package} that {titled(stack, 'vllm')} pins: `{command}`."
    return (
        f"Install a build of {package} for {titled(stack, 'torch')}, or compile one: `{compiling(package)}`."
    )
