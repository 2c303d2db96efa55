"""Whether this build starts on this machine, and the words that it dies with if not.

These tables are the lab's own. Taken from the operator, they would agree with its every mistake.
"""

from collections.abc import Iterator

from e2e.engine.config import Config
from e2e.engine.knobs import Fault
from e2e.engine.machine import Gpu, GpuFault, Version, parse_version

_CUDA_OF_BRANCH: dict[int, Version] = {
    450: (11, 0), 470: (11, 4), 510: (11, 6), 515: (11, 7), 520: (11, 8),
    525: (12, 0), 530: (12, 1), 535: (12, 2), 545: (12, 3), 550: (12, 4),
    555: (12, 5), 560: (12, 6), 565: (12, 7), 570: (12, 8), 575: (12, 9),
    580: (13, 0), 590: (13, 1), 595: (13, 2), 610: (13, 3), 615: (13, 4), 620: (13, 5),
}  # fmt: skip

# The older driver branches that cuda-compat loads on, from each CUDA version until the next one listed.
_COMPAT_BRANCHES: dict[Version, set[int]] = {
    (0, 0): {535},
    (12, 9): {535, 550, 560, 565, 570},
    (13, 0): {535, 550, 565, 570, 575},
    (13, 1): {535, 550, 570, 575, 580},
    (13, 2): {535, 570, 580, 590, 595, 610},
}

_DEVICE_COUNT_FAILED = (
    "RuntimeError: Unexpected error from cudaGetDeviceCount(). Did you run some cuda functions before "
    "calling NumCudaDevices() that might have already set an error? "
)


def startup_error(config: Config) -> str | None:
    """The last line of the traceback with which vLLM would exit, or None if it would serve."""
    return next(_errors(config), None)


def _errors(config: Config) -> Iterator[str]:
    if "://" in (port := config.env.get("VLLM_PORT", "")):
        yield (
            f"ValueError: VLLM_PORT '{port}' appears to be a URI. This may be caused by a Kubernetes service "
            "discovery issue,check the warning in: https://docs.vllm.ai/en/stable/serving/env_vars.html"
        )
    if config.is_rust_front_end and config.flags.middleware:
        yield "The following arguments are not implemented in Rust frontend yet:\n- middleware"
    if config.gpu is None or config.gpu.count == 0:
        yield (
            "RuntimeError: Failed to infer device type, please set the environment variable "
            "`VLLM_LOGGING_LEVEL=DEBUG` to turn on verbose logging to help debug the issue."
        )
        return
    if config.gpu.fault == GpuFault.NOT_INITIALIZED:
        yield _DEVICE_COUNT_FAILED + "Error 802: system not yet initialized"
    yield from _driver_errors(config, config.gpu)
    yield from _card_errors(config, config.gpu)
    if config.max_model_len > config.kv_tokens:
        yield (
            f"ValueError: The model's max seq len ({config.max_model_len}) is larger than the maximum number "
            f"of tokens that can be stored in KV cache ({config.kv_tokens}). Try increasing "
            "`gpu_memory_utilization` or decreasing `max_model_len` when initializing the engine."
        )
    if config.knobs.fault is Fault.CRASH:
        yield "ImportError: vllm/_C.abi3.so: undefined symbol: _ZN3c104cuda9SetDeviceEi"


def _driver_errors(config: Config, gpu: Gpu) -> Iterator[str]:
    branch = parse_version(gpu.driver)[0]
    offered = max((cuda for first, cuda in _CUDA_OF_BRANCH.items() if first <= branch), default=(10, 2))
    needed = parse_version(config.build.cuda)[:2]
    if _loads_compat_libraries(config) and offered != needed:
        accepted = _COMPAT_BRANCHES[max(cuda for cuda in _COMPAT_BRANCHES if cuda <= needed)]
        if offered > needed or branch not in accepted:
            reason = "Error 803: system has unsupported display driver / cuda driver combination"
            yield _DEVICE_COUNT_FAILED + reason
        elif any(brand in gpu.product.lower() for brand in ("geforce", "titan")):
            yield _DEVICE_COUNT_FAILED + "Error 804: forward compatibility was attempted on non supported HW"
    elif offered[0] < needed[0]:
        yield (
            "RuntimeError: The NVIDIA driver on your system is too old (found version "
            f"{offered[0] * 1000 + offered[1] * 10}). Please update your GPU driver by downloading and "
            "installing a new version from the URL: http://www.nvidia.com/Download/index.aspx"
        )


def _loads_compat_libraries(config: Config) -> bool:
    switch = config.env.get("VLLM_ENABLE_CUDA_COMPATIBILITY", "")
    return switch.lower() in ("1", "true") and config.build.release >= (0, 17)


def _card_errors(config: Config, gpu: Gpu) -> Iterator[str]:
    capability = parse_version(gpu.capability)
    if config.flags.world_size > gpu.count:
        yield (
            f"ValueError: World size ({config.flags.world_size}) is larger than the number of available "
            f"GPUs ({gpu.count}) in this node."
        )
    if config.flags.dtype == "bfloat16" and capability < (8, 0):
        yield (
            "ValueError: Bfloat16 is only supported on GPUs with compute capability of at least 8.0. "
            f"Your {gpu.product} GPU has compute capability {gpu.capability}. You can use float16 instead "
            "by explicitly setting the`dtype` flag in CLI, for example: --dtype=half."
        )
    if not any(_runs_on(target, capability) for target in config.build.architectures):
        yield "RuntimeError: CUDA error: no kernel image is available for execution on the device"


def _runs_on(target: str, capability: Version) -> bool:
    compiled = parse_version(target)
    if target.removesuffix("+PTX").endswith("a"):
        return compiled == capability
    return compiled[0] == capability[0] and compiled <= capability
