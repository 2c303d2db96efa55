"""What a process holds once it has imported torch, and how each package's libraries would load in it."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from posixpath import basename, dirname

from vllm_fleet.compat.versions import Version
from vllm_fleet.inspection.checks.loader import Load, Process
from vllm_fleet.inspection.checks.records import Library
from vllm_fleet.inspection.checks.stack import Stack

# The libraries that torch/__init__.py preloads, each with its folder below nvidia/. Also its package's name.
NVIDIA_FOLDERS = {
    "libcublasLt": "cublas",
    "libcublas": "cublas",
    "libcudnn": "cudnn",
    "libnvrtc": "cuda_nvrtc",
    "libnvrtc-builtins": "cuda_nvrtc",
    "libcudart": "cuda_runtime",
    "libcupti": "cuda_cupti",
    "libcufft": "cufft",
    "libcurand": "curand",
    "libnvJitLink": "nvjitlink",
    "libcusparse": "cusparse",
    "libcusparseLt": "cusparselt",
    "libcusolver": "cusolver",
    "libnccl": "nccl",
    "libnvshmem_host": "nvshmem",
    "libcufile": "cufile",
    "libnvToolsExt": "nvtx",
}
# Up to 2.9, PyTorch preloads the rest only after the loader has failed to find one.
_ALWAYS_PRELOADED = ("libnvrtc", "libnvrtc-builtins", "libnvJitLink")
_LAST_TO_PRELOAD_FEW = Version.of("2.9")

# vLLM's own, and those of the packages that it, or transformers, imports whenever they are installed.
_NEEDED_AT_START = re.compile(
    r"vllm/(?!third_party/).*|torchvision/_C[^/]*|torchaudio/lib/_?(lib)?torchaudio\.[^/]*|flash_attn_2_cuda\.[^/]*"
)
_FOR_ONE_TORCH = re.compile(r"torch(2)([0-9]{1,2})(?![0-9])")


@dataclass(frozen=True)
class Extension:
    path: str
    package: str
    is_essential: bool
    """Whether vLLM fails without it, whatever its arguments."""
    load: Load
    family: str
    """Shared by builds of one library, of which a package picks one: bitsandbytes has one for each CUDA."""
    is_requested: bool = False
    """Whether vLLM's arguments call for its package."""


@dataclass(frozen=True)
class Startup:
    process: Process
    extensions: tuple[Extension, ...]
    """Empty without PyTorch, since nothing can be said then of what would load."""


def stem(name: str) -> str:
    return name.partition(".so")[0]


def is_needed_at_start(name: str) -> bool:
    return bool(_NEEDED_AT_START.fullmatch(name))


def start(stack: Stack, requested: Collection[str] = ()) -> Startup:
    process, torch = Process(stack), stack.libraries_of("torch")
    if not torch:
        return Startup(process, ())
    for path in re.findall(r"/[^:\s]+", stack.tree.env.get("LD_PRELOAD", "")):
        process.keep(process.attempt(path))
    own = list(_import_torch(stack, process, torch))
    return Startup(process, (*own, *_extensions(stack, process, requested)))


def at_fault(extensions: tuple[Extension, ...], failing: set[str]) -> list[Extension]:
    """Those at the failing paths, but for optional ones with another build that does not fail.

    Those that the arguments call for come back as essential.
    """
    sound = {extension.family for extension in extensions if extension.path not in failing}
    culprits = (e for e in extensions if e.path in failing and (e.is_essential or e.family not in sound))
    return [replace(e, is_essential=True) if e.is_requested else e for e in culprits]


def _import_torch(stack: Stack, process: Process, torch: dict[str, Library]) -> Iterator[Extension]:
    def opened(path: str) -> Extension:
        process.keep(load := process.attempt(path))
        return Extension(path, "torch", True, load, path)

    release = _torch_release(stack)
    preloads_all = release is None or release > _LAST_TO_PRELOAD_FEW
    for path in (path for path in torch if basename(path) == "libtorch_global_deps.so"):
        if any(stem(name) in NVIDIA_FOLDERS for name in process.attempt(path).missing):
            _preload(stack, process, tuple(NVIDIA_FOLDERS))
        yield opened(path)
        _preload(stack, process, tuple(NVIDIA_FOLDERS) if preloads_all else _ALWAYS_PRELOADED)
    yield from (opened(path) for path in torch if re.fullmatch(r"_C\..*|libtorch\.so", basename(path)))


def _preload(stack: Stack, process: Process, stems: tuple[str, ...]) -> None:
    shared = f"cu{stack.torch_cuda.major}" if stack.torch_cuda else None
    wheels = [path for path in stack.libraries if "/nvidia/" in path]
    for wanted in stems:
        folders = [
            f"{site}/nvidia/{folder}/lib"
            for site in stack.import_path
            for folder in filter(None, (NVIDIA_FOLDERS[wanted], shared))
        ]
        found = [path for path in wheels if basename(path).startswith(f"{wanted}.so.")]
        if path := next((path for folder in folders for path in found if dirname(path) == folder), None):
            load = process.attempt(path)
            # One that cannot load is left for whoever needs it to find, and to be blamed for.
            if not any(stem(name) in NVIDIA_FOLDERS for name in load.missing):
                process.keep(load)


def _extensions(stack: Stack, process: Process, requested: Collection[str]) -> Iterator[Extension]:
    release = _torch_release(stack)
    for path in stack.libraries:
        name, package = stack.name_of(path), stack.owner_of(path)
        if not package or name.startswith(("torch/", "nvidia/")) or stack.is_shadowed(path):
            continue
        if (built_for := _FOR_ONE_TORCH.search(name)) and Version.of(*built_for.groups()) != release:
            continue
        is_essential, family = is_needed_at_start(name), re.sub(r"[0-9]+", "", name)
        yield Extension(path, package, is_essential, process.attempt(path), family, package in requested)


def _torch_release(stack: Stack) -> Version | None:
    match = re.match(r"[0-9]{1,4}\.[0-9]{1,4}", stack.version_of("torch") or "")
    return Version.of(match[0]) if match else None
