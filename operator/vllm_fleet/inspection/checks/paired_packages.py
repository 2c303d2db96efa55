"""Packages that must agree with each other, though no pin says so."""

import re
from collections.abc import Iterator

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding, Severity, warning
from vllm_fleet.compat.models.settings import Settings
from vllm_fleet.inspection.checks.dependencies import Dependencies
from vllm_fleet.inspection.checks.messages import install_command, install_requirements, uninstall_command
from vllm_fleet.inspection.checks.stack import Stack

# FlashInfer's own checks are in flashinfer/jit/env.py.
_NO_CHECK = "FLASHINFER_DISABLE_VERSION_CHECK"
_CUBIN, _JIT_CACHE = "flashinfer-cubin", "flashinfer-jit-cache"
_LOCAL_CUDA = re.compile(r"\+cu([0-9]{2})[0-9]")

# The cu12 and cu13 wheels of these install the same paths, so the later one overwrites the other.
# The rest, such as cuBLAS and the CUTLASS DSL, keep apart, and a sound install may hold both.
_SHARING_FILES = ("nvidia-cudnn", "nvidia-cusparselt", "nvidia-nccl", "nvidia-nvshmem")
_MAJORS = (11, 12, 13)


def flashinfer_findings(stack: Stack, settings: Settings) -> Iterator[Finding]:
    main = stack.distributions.get("flashinfer-python")
    if main is None or main.version == "0.0.0+unknown":
        return
    is_checked = {**stack.tree.env, **dict(settings.env)}.get(_NO_CHECK, "") == ""
    fate = "FlashInfer refuses to load" if is_checked else f"Only {_NO_CHECK} lets FlashInfer load"
    for name in (_CUBIN, _JIT_CACHE):
        if not (companion := stack.distributions.get(name)):
            continue
        # The cache's builds are on FlashInfer's own index, and without one it compiles at start.
        removal = f"Run `{uninstall_command([name])}`, or install its matching build from FlashInfer's index."
        built = _LOCAL_CUDA.search(companion.version)
        if companion.version.partition("+")[0] != main.version.partition("+")[0]:
            yield Finding(
                code=Code.FLASHINFER_MISMATCH,
                severity=Severity.ERROR if is_checked else Severity.WARNING,
                message=f"{name} is {companion.version}, and flashinfer-python is {main.version}. {fate}.",
                fix=f"Run `{install_command(name, main.version, None)}`." if name == _CUBIN else removal,
            )
        elif built and stack.torch_cuda and int(built[1]) != stack.torch_cuda.major:
            yield warning(
                Code.MIXED_CUDA_PACKAGES,
                f"{name} {companion.version} is for CUDA {built[1]}, and PyTorch for {stack.torch_cuda}.",
                removal,
            )


def mixed_cuda_findings(stack: Stack, dependencies: Dependencies) -> Iterator[Finding]:
    """Warnings, since metadata does not tell whose files survived."""
    pins = {
        need.name: str(need.requirement.specifier) for need in dependencies.needs if need.owner == "torch"
    }
    for family in _SHARING_FILES:
        builds = [name for major in _MAJORS if (name := f"{family}-cu{major}") in stack.distributions]
        if len(builds) < 2:
            continue
        own = f"{family}-cu{stack.torch_cuda.major}" if stack.torch_cuda else None
        kept = next((name for name in builds if name == own or name in pins), builds[-1])
        removal = uninstall_command([name for name in builds if name != kept])
        repair = install_requirements([f"{kept}=={stack.distributions[kept].version}"], again=True)
        yield warning(
            Code.MIXED_CUDA_PACKAGES,
            f"{' and '.join(builds)} install the same files, so PyTorch loads whichever came last.",
            f"Run `{removal} && {repair}`.",
        )
    yield from _torch_companions(stack)


def _torch_companions(stack: Stack) -> Iterator[Finding]:
    """Each compares its CUDA with PyTorch's on import, and vLLM's model code imports torchvision."""
    for name in ("torchvision", "torchaudio"):
        version = stack.distributions[name].version if name in stack.distributions else ""
        built = _LOCAL_CUDA.search(version)
        if built and stack.torch_cuda and int(built[1]) != stack.torch_cuda.major:
            wanted = f"{name}=={version.partition('+')[0]}"
            yield Finding(
                code=Code.MIXED_CUDA_PACKAGES,
                severity=Severity.ERROR if name == "torchvision" else Severity.WARNING,
                message=f"{name} {version} is for CUDA {built[1]}, and PyTorch for {stack.torch_cuda}.",
                fix=f"Run `{install_requirements([wanted], str(stack.torch_cuda), again=True)}`.",
            )
