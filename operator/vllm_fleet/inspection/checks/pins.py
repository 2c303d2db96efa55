"""Requirements in the packages' own metadata that the installed versions break."""

from collections.abc import Collection, Iterator, Sequence

from packaging.version import InvalidVersion, Version

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding, Severity, warning
from vllm_fleet.compat.models.settings import NO_SETTINGS, Settings
from vllm_fleet.inspection.checks.dependencies import Dependencies, Dependency
from vllm_fleet.inspection.checks.messages import install_requirements
from vllm_fleet.inspection.checks.paired_packages import flashinfer_findings, mixed_cuda_findings
from vllm_fleet.inspection.checks.stack import Stack
from vllm_fleet.util.text import some

_TORCH = ("torch", "torchvision", "torchaudio")
# Who pins what, where another version stops vLLM. Other pins are often overridden on purpose: vLLM's own
# images replace PyTorch's NCCL, and people raise protobuf or transformers for a new model.
_BINDING = {
    ("vllm", "torch"): Code.TORCH_ABI_MISMATCH,
    ("torchvision", "torch"): Code.TORCH_ABI_MISMATCH,
    ("numba", "numpy"): Code.BROKEN_PIN,
    ("numba", "llvmlite"): Code.BROKEN_PIN,
    ("pydantic", "pydantic-core"): Code.BROKEN_PIN,
    ("transformers", "tokenizers"): Code.BROKEN_PIN,
    ("transformers", "huggingface-hub"): Code.BROKEN_PIN,
}
_CODES = {("vllm", "flashinfer-python"): Code.FLASHINFER_MISMATCH, **_BINDING}
_NAMES_SHOWN = 8


def pin_findings(
    stack: Stack, settings: Settings = NO_SETTINGS, *, lacking_symbols: Collection[str] = ()
) -> list[Finding]:
    """The packages in `lacking_symbols` have a finding about their PyTorch already."""
    dependencies = Dependencies(stack)
    needs = (need for need in dependencies.needs if need.name != "torch" or need.owner not in lacking_symbols)
    findings = [
        *(_broken(stack, need) for need in needs if _is_broken(stack, need)),
        *_absent(stack, dependencies.needs),
        *flashinfer_findings(stack, settings),
        *mixed_cuda_findings(stack, dependencies),
        *(_unreadable(name, why) for name, why in sorted(dependencies.unreadable.items())),
    ]
    return list(dict.fromkeys(findings))


def _version(stack: Stack, name: str) -> Version | None:
    try:
        return Version(stack.distributions[name].version)
    except (KeyError, InvalidVersion, ValueError):
        return None


def _is_broken(stack: Stack, need: Dependency) -> bool:
    version = _version(stack, need.name)
    return version is not None and not need.requirement.specifier.contains(version, prereleases=True)


def _broken(stack: Stack, need: Dependency) -> Finding:
    pair, specifier, version = (need.owner, need.name), need.requirement.specifier, _version(stack, need.name)
    assert version
    # Such as 2.9.0a0+git1c57644 for ==2.9.0. Its symbols tell whether it will do.
    is_another_build = any(
        each.operator == "==" and each.version.partition("+")[0] == version.base_version for each in specifier
    )
    is_fatal = need.is_for_vllm and pair in _BINDING and not is_another_build
    aside = "" if need.is_for_vllm else f" vLLM does not depend on {need.owner}."
    cuda = _cuda_for_torch(stack) if need.name in _TORCH else None
    command = install_requirements([f"{need.name}{specifier}"], cuda)
    return Finding(
        code=_CODES.get(pair, Code.BROKEN_PIN),
        severity=Severity.ERROR if is_fatal else Severity.WARNING,
        message=f"{need.owner} {stack.distributions[need.owner].version} requires {need.name}{specifier},"
        f" and {version} is installed.{aside}",
        fix=f"Run `{command}`." if is_fatal else f"Unless that is on purpose, run `{command}`.",
    )


def _cuda_for_torch(stack: Stack) -> str | None:
    """That of vLLM's kernels, since the installed PyTorch is the one in doubt."""
    needed = (name for library in stack.libraries_of("vllm").values() for name in library.needed)
    major = next((name.rpartition(".")[2] for name in needed if name.startswith("libcudart.so.")), None)
    installed = str(stack.torch_cuda or "")
    return installed if installed and major in (None, installed.partition(".")[0]) else major


def _absent(stack: Stack, needs: Sequence[Dependency]) -> Iterator[Finding]:
    """Wheels get their dependencies when they are installed. Slim images leave some out on purpose."""
    if stack.tree.kind == "wheels":
        return
    absent = {
        need.name: f"{need.name}{need.requirement.specifier}"
        for need in needs
        if need.owner == "vllm" and need.name not in stack.distributions
    }
    if absent:
        names = sorted(absent, key=lambda name: (name != "torch", name))
        are_many = len(names) > _NAMES_SHOWN
        wanted = [f"vllm=={stack.distributions['vllm'].version}"] if are_many else [absent[n] for n in names]
        command = install_requirements(wanted, _cuda_for_torch(stack) if "torch" in absent else None)
        is_fatal = "torch" in absent and _is_without_torch(stack)
        yield Finding(
            code=Code.DEPENDENCY_MISSING,
            severity=Severity.ERROR if is_fatal else Severity.WARNING,
            message=f"vLLM requires packages that are absent: {some(names, _NAMES_SHOWN)}.",
            fix=f"Run `{command}`." if is_fatal else f"Unless that is on purpose, run `{command}`.",
        )


def _is_without_torch(stack: Stack) -> bool:
    """Only an image is read whole. Its PyTorch may lack metadata, or be put on the path at start."""
    return stack.tree.kind == "image" and not any("/libtorch" in path for path in stack.tree.entries)


def _unreadable(name: str, why: str) -> Finding:
    return warning(
        Code.METADATA_UNREADABLE,
        f"Not all pins of {name} were checked: {why}.",
        f"Run `{install_requirements([name], again=True)}`.",
    )
