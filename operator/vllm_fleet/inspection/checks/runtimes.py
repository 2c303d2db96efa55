"""The CUDA libraries that a package needs and the loader would not find."""

from collections import defaultdict
from collections.abc import Sequence
from posixpath import basename, dirname

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding, Severity, warning
from vllm_fleet.inspection.checks.cuda_version import cuda_of_torch, runtime_major, torch_build_for
from vllm_fleet.inspection.checks.messages import (
    a_few,
    compiling,
    install_command,
    installing,
    pinned_version,
    reinstalling,
    titled,
)
from vllm_fleet.inspection.checks.stack import Stack
from vllm_fleet.inspection.checks.startup import NVIDIA_FOLDERS, Extension, Startup, at_fault, stem

# From CUDA 13, only the packages that are released apart from the toolkit keep a suffix.
_APART_FROM_TOOLKIT = ("cudnn", "cusparselt", "nccl", "nvshmem")
# cuDNN 9 opens these when it is first used, so no loader misses them at start.
_CUDNN_PARTS = tuple(
    f"libcudnn_{part}.so.9"
    for part in ("engines_precompiled", "engines_runtime_compiled", "graph", "heuristic", "ops")
)
_HOST_UNSEEN = "The host's own libraries were not read, and may supply it."


def runtime_findings(stack: Stack, startup: Startup) -> list[Finding]:
    copies = _copies(stack)
    # What PyTorch lacks is said once, not again for every package that builds on it.
    own = {name for e in startup.extensions if e.package == "torch" for name in e.load.missing}

    def lacks(extension: Extension) -> list[str]:
        names = [name for name in extension.load.missing if stem(name) in NVIDIA_FOLDERS]
        if not extension.is_essential and not stack.libraries[extension.path].torch_imports:
            # Packages that stand apart from PyTorch open NVIDIA's wheels by path, before their own code.
            names = [name for name in names if not stack.name_of(copies.get(name, ""))]
        return names if extension.package == "torch" else [name for name in names if name not in own]

    by_package = defaultdict(list)
    for extension in at_fault(startup.extensions, {e.path for e in startup.extensions if lacks(e)}):
        by_package[extension.package].append(extension)
    sees_system = stack.tree.kind == "image" or startup.process.has_system_library("libc.so.6")
    findings = []
    for extensions in by_package.values():
        culprits = [extension for extension in extensions if extension.is_essential] or extensions
        needs = {name: e.load.missing[name] for e in reversed(culprits) for name in lacks(e)}
        findings.append(_finding(stack, culprits[0], needs, copies, sees_system))
    return findings + _cudnn_parts(stack, startup)


def _cudnn_parts(stack: Stack, startup: Startup) -> list[Finding]:
    """They are large, so people delete some to slim an image."""
    present = {
        basename(path) for path in stack.tree.entries if "/libcudnn_" in path and stack.tree.resolve(path)
    }
    absent = [name for name in _CUDNN_PARTS if name not in present]
    is_loaded = any(library.soname == "libcudnn.so.9" for library in startup.process.libraries.values())
    if not (is_loaded and present and absent):
        return []
    message = f"cuDNN lacks {a_few(absent)}. vLLM starts, but a model with convolutions can fail."
    return [warning(Code.CUDA_LIBRARY_MISSING, message, _supplying(stack, ["libcudnn.so.9"], []))]


def _copies(stack: Stack) -> dict[str, str]:
    """By file name, where the tree has a CUDA library. Stubs only serve to link against."""
    paths = [p for p in stack.tree.entries if stem(basename(p)) in NVIDIA_FOLDERS and "/stubs/" not in p]
    paths.sort(key=lambda path: (bool(stack.name_of(path)), path))
    return {basename(path): path for path in paths if stack.tree.resolve(path)}


def _finding(
    stack: Stack, extension: Extension, needs: dict[str, str], copies: dict[str, str], sees_system: bool
) -> Finding:
    package, names = extension.package, sorted(needs, key=lambda name: (stem(name) != "libcudart", name))
    major, torch_cuda = runtime_major(names), cuda_of_torch(stack)
    is_other_cuda = package != "torch" and major is not None and major != (torch_cuda and torch_cuda.major)
    absent = [name for name in names if name not in copies]
    astray = [name for name in names if name in copies]
    needer = stack.name_of(needs[names[0]]) or needs[names[0]]

    said = [f"{titled(stack, package)} needs {a_few(names)}, in {needer}."]
    if absent:
        said.append(f"Absent: {a_few(absent)}.")
    if astray:
        said.append(f"Present but not on the loader's path: {a_few(copies[name] for name in astray)}.")
    if is_other_cuda:
        built = f"for CUDA {torch_cuda}" if torch_cuda else "without CUDA"
        said.append(f"It is built for CUDA {major}, and {titled(stack, 'torch')} {built}.")
    if not sees_system:
        said.append(_HOST_UNSEEN)
    if not extension.is_essential:
        said.append("vLLM starts without it; what uses it will fail.")

    is_certain = sees_system or is_other_cuda or _takes_cuda_from_wheels(stack)
    return Finding(
        code=Code.CUDA_LIBRARY_MISSING if major is None else Code.CUDA_RUNTIME_MISSING,
        severity=Severity.ERROR if extension.is_essential and is_certain else Severity.WARNING,
        message=" ".join(said),
        fix=_matching_builds(stack, package, major)
        if is_other_cuda and major
        else _supplying(stack, absent, [copies[name] for name in astray]),
    )


def _takes_cuda_from_wheels(stack: Stack) -> bool:
    """A PyTorch built against the host's CUDA asks for none. Nor do a few wheels claim to be all of them."""
    torch = stack.distributions.get("torch")
    asks = torch is not None and any(line.startswith(("nvidia-", "cuda-toolkit")) for line in torch.requires)
    return asks and (stack.tree.kind != "wheels" or bool(stack.libraries_of("nvidia")))


def _matching_builds(stack: Stack, package: str, major: int) -> str:
    if package != "vllm" and (cuda := cuda_of_torch(stack)):
        if package.startswith("torch"):
            return f"Install its build for CUDA {cuda}: `{reinstalling(stack, package)}`."
        return f"Install a build of {package} for CUDA {cuda.major}, or compile one: `{compiling(package)}`."
    build = torch_build_for(stack, package)
    if build and build.partition(".")[0] != str(major):
        return f"Its libraries are of different builds. Remove it, then run `{installing(stack, package)}`."
    version = pinned_version(stack, package, "torch") or stack.version_of("torch")
    command = install_command("torch", version, build)
    return f"Install PyTorch for CUDA {major}: `{command}`."


def _supplying(stack: Stack, absent: Sequence[str], astray: Sequence[str]) -> str:
    steps = []
    if astray:
        steps.append(f"Add {':'.join(dict.fromkeys(map(dirname, astray)))} to LD_LIBRARY_PATH.")
    packages = list(dict.fromkeys(_package_with(stack, name) for name in absent))
    if packages and stack.torch_cuda and (len(packages) <= 3 or set(packages) <= set(stack.distributions)):
        steps.append(f"Install what is absent: `{reinstalling(stack, *packages)}`.")
    elif packages:
        steps.append(f"Install PyTorch with its dependencies: `{installing(stack, 'torch')}`.")
    return " ".join(steps)


def _package_with(stack: Stack, library: str) -> str:
    folder, major = NVIDIA_FOLDERS[stem(library)], stack.torch_cuda.major if stack.torch_cuda else 0
    suffix = f"-cu{major}" if major < 13 or folder in _APART_FROM_TOOLKIT else ""
    return f"nvidia-{folder.replace('_', '-')}{suffix}"
