"""Forward compatibility: whether a build's cuda-compat libraries are on, and where they load."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from vllm_fleet.compat.images.image import Build
from vllm_fleet.compat.images.nvidia_require import Requirements, System
from vllm_fleet.compat.tables import compat_branches, cuda_of_branch, first_branch_for, known_branches
from vllm_fleet.compat.versions import Version

SWITCH = "VLLM_ENABLE_CUDA_COMPATIBILITY"
LIBRARY_PATH = "LD_LIBRARY_PATH"
# Where GKE mounts the driver. Elsewhere the runtime puts it on the loader's default path.
MOUNTED_DRIVER = "/usr/local/nvidia/lib64"
COMPAT_DIRECTORY = "/usr/local/cuda/compat"

_USUAL_PATH = f"{MOUNTED_DRIVER}:/usr/local/cuda/lib64"
_HOST_DRIVER_DIRECTORY = re.compile(r"(/usr)?/lib(64|/\w+-linux-gnu)")
_FIRST_RELEASE_WITH_SWITCH = Version.of("0.17")

_CONSUMER_BRANDS = frozenset({"geforce", "geforcertx", "titan", "titanrtx"})
# The runtime calls a brand that it has no name for "unknown".
_OTHER_BRANDS = frozenset({"tesla", "nvidia", "nvidiartx", "quadro", "quadrortx", "grid", "unknown"})


def brands_of(is_datacenter: bool | None) -> frozenset[str] | None:
    return {True: _OTHER_BRANDS, False: _CONSUMER_BRANDS, None: None}[is_datacenter]


def has_libraries(build: Build) -> bool:
    return looks_like_nvidia_base(build) if build.compat_branches is None else bool(build.compat_branches)


def looks_like_nvidia_base(build: Build) -> bool:
    """Those of vLLM's images and of NVIDIA's base images, which come with the libraries."""
    env = dict(build.env)
    return build.vllm is not None or SWITCH in env or Requirements.read(env).name_drivers


def switched_on_by(build: Build) -> str | None:
    """The variable, of the image or of the pod, that loads the libraries."""
    env = build.effective_env
    has_switch = SWITCH in dict(build.env) or build.vllm is None or build.vllm >= _FIRST_RELEASE_WITH_SWITCH
    # The switch does nothing if it finds no libraries of PyTorch's CUDA.
    if has_switch and build.compat_branches != () and is_true(env.get(SWITCH, "")):
        return SWITCH
    return LIBRARY_PATH if leads_to_libraries(env.get(LIBRARY_PATH, "")) else None


def is_true(switch: str) -> bool:
    return switch.strip().lower() in ("1", "true")


def leads_to_libraries(library_path: str) -> bool:
    for directory in (entry.rstrip("/") for entry in library_path.split(":")):
        if _HOST_DRIVER_DIRECTORY.fullmatch(directory):
            break
        if "cuda" in directory and directory.endswith("compat"):
            return True
    return False


def switching_on(library_paths: Iterable[str]) -> Mapping[str, str]:
    """The variables that load the libraries, ahead of these values of LD_LIBRARY_PATH.

    vLLM's switch reaches only the processes that it spawns, and older releases have none.
    """
    kept = ":".join(library_paths) or _USUAL_PATH
    directories = dict.fromkeys(filter(None, [COMPAT_DIRECTORY, *kept.split(":")]))
    return {SWITCH: "1", LIBRARY_PATH: ":".join(directories)}


def own_branch(cuda: Version) -> int | None:
    """The driver branch that this CUDA's libraries were cut from."""
    branch = first_branch_for(cuda)
    return branch if branch and cuda_of_branch(branch) == cuda else None


def loading_branches(build: Build, cuda: Version) -> tuple[int, ...]:
    """The older driver branches that the libraries load on."""
    if build.compat_branches is not None:
        return build.compat_branches
    listed = listed_branches(Requirements.read(dict(build.env)), cuda)
    return compat_branches(cuda) if listed is None else listed


@lru_cache(maxsize=256)
def listed_branches(requirements: Requirements, cuda: Version) -> tuple[int, ...] | None:
    """The branches too old for this CUDA that the requirements let in, or None if they name no driver."""
    if not requirements.name_drivers:
        return None

    def admits(branch: int) -> bool:
        ends = (Version.of(branch), Version.of(branch, 9999))
        systems = (System(cuda_of_branch(branch), driver, brands=_OTHER_BRANDS) for driver in ends)
        return any(requirements.first_unmet(system) is None for system in systems)

    # Branches are multiples of five. For a CUDA newer than the table, look well past its end.
    end = first_branch_for(cuda) or known_branches()[-1] + 200
    return tuple(filter(admits, range(known_branches()[0], end, 5)))
