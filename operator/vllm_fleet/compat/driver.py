"""The driver's part of the verdict. Every rule here has its twin in affinity/terms.py."""

from dataclasses import replace

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Verdict
from vllm_fleet.compat.images import forward_compat
from vllm_fleet.compat.images.image import Build
from vllm_fleet.compat.images.nvidia_require import Requirements, System
from vllm_fleet.compat.judgement import (
    EVERY_MODE,
    FITS,
    NO_MODE,
    OUR_PODS,
    Judgement,
    Wording,
    because,
    worst_of,
)
from vllm_fleet.compat.nodes.gfd import CUDA_SPELLINGS, DRIVER_SPELLINGS, PRODUCT, NodeFacts
from vllm_fleet.compat.tables import compat_build, first_branch_for, is_newer_than_table
from vllm_fleet.compat.versions import Fact, Version

# Before CUDA 11, every minor release needed its own driver.
FIRST_MINOR_COMPATIBLE_CUDA = 11

INSTALL_GFD = "Run NVIDIA GPU Feature Discovery on the node; the GPU Operator includes it."

_WITHOUT_LIBRARIES = EVERY_MODE - {Verdict.FORWARD_COMPAT}
_SWITCH_OFF = "Switch them off for this pool: give it a deployment of its own."
_SKIP_CHECK = "set NVIDIA_DISABLE_REQUIRE=1 in the pod's env"
# From Hopper on, FlashAttention 2 and some MoE kernels ship as PTX alone.
_FIRST_WITH_PTX_KERNELS = Version.of(9, 0)


def branch_of(node: NodeFacts) -> int | None:
    """None also for a number with a leading zero, which a selector's `In` would not match."""
    return node.driver.value.major if node.driver and not node.driver.value.text.startswith("0") else None


def libraries_on_by(build: Build, mode: Verdict, wording: Wording = OUR_PODS) -> str | None:
    """What loads the cuda-compat libraries in a pod of this mode."""
    is_ours = mode is Verdict.FORWARD_COMPAT and forward_compat.has_libraries(build)
    return forward_compat.switched_on_by(build) or (wording.forward_compat_switch if is_ours else None)


def judge_driver(
    build: Build, cuda: Fact, node: NodeFacts, mode: Verdict, wording: Wording = OUR_PODS
) -> Judgement:
    if switch := libraries_on_by(build, mode, wording):
        judgement = _with_libraries(build, cuda.value, node, switch)
    elif mode is Verdict.FORWARD_COMPAT:
        message = "The revision runs as ForwardCompat, and the image shows no sign of cuda-compat libraries."
        fix = "Remove ForwardCompat from spec.compatibility.allow."
        lack = because(Verdict.NATIVE, Code.COMPAT_LIBRARIES_MISSING, message, fix, NO_MODE)
        judgement = worst_of([_without_libraries(build, cuda, node, wording), lack])
    else:
        judgement = _without_libraries(build, cuda, node, wording)
    if not judgement.suits(mode):
        return judgement
    return worst_of([judgement, _note_requirements(build, node), _note_mounted_driver(build, node)])


def _without_libraries(build: Build, cuda: Fact, node: NodeFacts, wording: Wording) -> Judgement:
    needed = cuda.value
    if node.cuda is not None and node.cuda.value >= needed:
        return FITS
    if node.cuda is None or (node.cuda_is_floor and node.cuda.value.major < needed.major):
        message = (
            f"It is unknown whether the driver runs CUDA {needed}:"
            f" the labels {CUDA_SPELLINGS[0]}.* are missing or unreadable."
        )
        return because(Verdict.UNKNOWN, Code.NODE_FACTS_MISSING, message, INSTALL_GFD)
    found = node.cuda.value
    message = (
        f"{_driver(node)} runs CUDA up to {found} (from {node.cuda.origin}),"
        f" and the image needs CUDA {needed} (from {cuda.origin})."
    )
    fix = f"Use a pool with {_driver_for(needed)}, or an image built for CUDA {found} or older."
    would_load = forward_compat.has_libraries(build) and _libraries_load(build, needed, node)
    if would_load:
        fix += f" To use the image's cuda-compat libraries, {wording.to_use_libraries}."
    if found.major == needed.major >= FIRST_MINOR_COMPATIBLE_CUDA:
        return _older_minor(build, needed, node, message, fix, wording)
    refusal = because(Verdict.INCOMPATIBLE, Code.DRIVER_TOO_OLD, message, fix, NO_MODE)
    return replace(refusal, verdict=Verdict.FORWARD_COMPAT) if would_load else refusal


def bars_consumer_gpus(build: Build) -> bool:
    """On an older minor the legacy runtime refuses them, and newer ones load the libraries unasked."""
    is_nvidias = forward_compat.looks_like_nvidia_base(build) or forward_compat.has_libraries(build)
    return is_nvidias and not Requirements.read(build.effective_env).are_disabled


def admitted_branches(build: Build, cuda: Version) -> tuple[int, ...] | None:
    """The older branches that a runtime which checks requirements lets in. None: we know of no limit."""
    requirements = Requirements.read(build.effective_env)
    return None if requirements.are_disabled else forward_compat.listed_branches(requirements, cuda)


def _older_minor(
    build: Build, needed: Version, node: NodeFacts, message: str, fix: str, wording: Wording
) -> Judgement:
    if bars_consumer_gpus(build) and node.is_datacenter is False:
        message += f" On {node.product}, NVIDIA's runtime then refuses the container, or it gets error 804."
        return because(Verdict.INCOMPATIBLE, Code.DRIVER_TOO_OLD, message, fix)
    admitted = admitted_branches(build, needed)
    if admitted is not None and branch_of(node) not in admitted:
        message += (
            f" Of older drivers, NVIDIA_REQUIRE_CUDA admits {_branches(admitted)},"
            " and no label says whether the node's runtime checks that."
        )
        fix += f" To take the risk, {_SKIP_CHECK}{wording.to_allow_minor_version}."
        return because(Verdict.UNKNOWN, Code.REQUIREMENT_NOT_MET, message, fix, NO_MODE)
    message += " Within one CUDA major that often works, but a kernel compiled from PTX fails."
    if node.capability and node.capability.value >= _FIRST_WITH_PTX_KERNELS:
        message += f" At compute capability {node.capability.value}, some of vLLM's kernels are."
    fix += wording.to_risk_minor_version
    return because(Verdict.MINOR_VERSION, Code.MINOR_VERSION_COMPATIBILITY, message, fix)


def _libraries_load(build: Build, cuda: Version, node: NodeFacts) -> bool:
    return bool(node.is_datacenter) and branch_of(node) in forward_compat.loading_branches(build, cuda)


def _with_libraries(build: Build, cuda: Version, node: NodeFacts, switch: str) -> Judgement:
    """The libraries replace the driver's own libcuda, so its branch matters and its CUDA does not."""
    branch, own = branch_of(node), forward_compat.own_branch(cuda)
    loading = forward_compat.loading_branches(build, cuda)
    on = f"The cuda-compat libraries of CUDA {cuda} are on (from {switch})"
    doubt_in = NO_MODE if node.is_datacenter is False else None
    if branch is None:
        message = f"{on}, and the labels {DRIVER_SPELLINGS[0]}.* are missing or unreadable."
        return because(Verdict.UNKNOWN, Code.NODE_FACTS_MISSING, message, INSTALL_GFD, doubt_in)
    if branch != own and branch not in loading:
        may_be_own = own is None and is_newer_than_table(branch)
        may_load = not loading and (own is None or branch < own)
        if may_be_own or may_load:
            message = f"{on}, and no table says whether they load on driver branch {branch}."
            return because(Verdict.UNKNOWN, Code.COMPAT_LIBRARY_MISMATCH, message, _SWITCH_OFF, doubt_in)
        is_native = node.cuda is not None and node.cuda.value >= cuda
        fix = _SWITCH_OFF if is_native else "Use a pool with one of those branches."
        message = f"{on}. {_driver(node)} gives error 803; of older ones they load on {_branches(loading)}."
        return because(Verdict.INCOMPATIBLE, Code.COMPAT_LIBRARY_MISMATCH, message, fix)
    if node.is_datacenter is False:
        # On their own branch they work if the host happens to have the very same build.
        verdict = Verdict.UNKNOWN if branch == own else Verdict.INCOMPATIBLE
        message = f"{on}, and on {node.product} they give error 804."
        fix = f"Switch them off and use {_driver_for(cuda)}, or use a datacenter card."
        return because(verdict, Code.COMPAT_LIBRARY_MISMATCH, message, fix, NO_MODE)
    if branch == own:
        return _on_their_own_branch(cuda, node, on)
    if node.is_datacenter is None:
        message = f"{on}, and the label {PRODUCT} names no card that is known to support them."
        return because(Verdict.UNKNOWN, Code.NODE_FACTS_MISSING, message, INSTALL_GFD)
    message = f"{on}. {_driver(node)} runs the image only through them."
    fix = f"To do without them, use {_driver_for(cuda)}."
    return because(Verdict.FORWARD_COMPAT, Code.FORWARD_COMPATIBILITY, message, fix, EVERY_MODE)


def _on_their_own_branch(cuda: Version, node: NodeFacts, on: str) -> Judgement:
    theirs, hosts = compat_build(cuda), node.driver.value.parts if node.driver else ()
    if theirs and (len(hosts) < 2 or hosts[1] > theirs.minor):
        message = f"{on}. {_driver(node)} may be newer than they are ({theirs}), which gives error 803."
        return because(Verdict.UNKNOWN, Code.COMPAT_LIBRARY_MISMATCH, message, _SWITCH_OFF)
    message = f"{on}. {_driver(node)} needs none, and an upgrade of it can give error 803."
    return because(Verdict.NATIVE, Code.COMPAT_LIBRARIES_NOT_NEEDED, message, _SWITCH_OFF, _WITHOUT_LIBRARIES)


def _note_requirements(build: Build, node: NodeFacts) -> Judgement:
    requirements = Requirements.read(build.effective_env)
    cuda, driver, arch = (fact.value if fact else None for fact in (node.cuda, node.driver, node.capability))
    unmet = requirements.first_unmet(System(cuda, driver, arch, forward_compat.brands_of(node.is_datacenter)))
    if unmet is None or requirements.are_disabled:
        return FITS
    message = f"The node does not meet {unmet}. NVIDIA's legacy runtime hook checks that, and CDI does not."
    fix = f"If the container is refused, {_SKIP_CHECK}."
    return because(Verdict.NATIVE, Code.REQUIREMENT_NOT_MET, message, fix)


def _note_mounted_driver(build: Build, node: NodeFacts) -> Judgement:
    path = build.effective_env.get(forward_compat.LIBRARY_PATH)
    is_on_gke = any(fact and fact.is_from_gke for fact in (node.driver, node.capability))
    if path is None or forward_compat.MOUNTED_DRIVER in path or not is_on_gke:
        return FITS
    variable, mounted = forward_compat.LIBRARY_PATH, forward_compat.MOUNTED_DRIVER
    message = f"GKE mounts the driver at {mounted}, and {variable} lacks that."
    fix = f"If vLLM finds no GPU, set {variable}={mounted}:{path} in the pod's env."
    return because(Verdict.NATIVE, Code.DRIVER_NOT_ON_LIBRARY_PATH, message, fix)


def _driver(node: NodeFacts) -> str:
    return f"Driver {node.driver.value}" if node.driver else "The driver"


def _branches(branches: tuple[int, ...]) -> str:
    return f"only the branches {', '.join(map(str, branches))}" if branches else "none"


def _driver_for(cuda: Version) -> str:
    branch = first_branch_for(cuda)
    return f"driver {branch} or newer" if branch else f"a driver for CUDA {cuda}"
