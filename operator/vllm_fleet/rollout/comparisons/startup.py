"""What a pod shows by starting: its load time and the size of its KV cache. Neither fails a build."""

import math
from dataclasses import dataclass

from vllm_fleet.api.checks import Check, Result, amounts
from vllm_fleet.util.text import duration, percent

LOAD_TIME = "loadTime"
KV_CACHE = "kvCache"

_SLOW_LOAD_FACTOR = 2
_SLOW_LOAD_SECONDS = 30
_TOLERATED_SHRINKAGE = 0.05
_HIGHEST_SAFE_UTILIZATION = 0.97


@dataclass(frozen=True)
class KVCache:
    tokens: int
    gpu_memory_utilization: float | None = None


def load_time(stable: float | None, target: float | None) -> Check:
    if target is None:
        result, message = Result.SKIPPED, "The new pod's load time is not known."
    elif stable is not None and target > max(stable * _SLOW_LOAD_FACTOR, stable + _SLOW_LOAD_SECONDS):
        result = Result.WARN
        message = "The new pod took over twice as long to load. With model.cache, later pods load faster."
    else:
        result, message = Result.PASS, "From the container's start to its readiness."
    old, new = (None if seconds is None else duration(seconds) for seconds in (stable, target))
    return Check(
        name=LOAD_TIME,
        result=result,
        stable=old,
        target=new,
        amounts=amounts(stable, target),
        message=message,
    )


def kv_cache(stable: KVCache | None, target: KVCache | None) -> Check:
    if target is None:
        result, message = Result.SKIPPED, "The new pod reports no KV cache."
    elif stable is None:
        result, message = Result.SKIPPED, "No old pod reports a KV cache to compare with."
    elif (shrinkage := 1 - target.tokens / stable.tokens) > _TOLERATED_SHRINKAGE:
        result = Result.WARN
        message = (
            f"The KV cache is {percent(shrinkage)} smaller, so fewer requests fit. {_advice(stable, target)}"
        )
    else:
        result, message = Result.PASS, "The KV cache holds about as many tokens as before, or more."
    old, new = (f"{cache.tokens:,} tokens" if cache else None for cache in (stable, target))
    both = amounts(stable.tokens, target.tokens) if stable and target else None
    return Check(name=KV_CACHE, result=result, stable=old, target=new, amounts=both, message=message)


def _advice(stable: KVCache, target: KVCache) -> str:
    current = target.gpu_memory_utilization
    if current is None or current >= _HIGHEST_SAFE_UTILIZATION:
        return "Consider more replicas, or engine.kvCacheDtype: fp8."
    # Enough even if the cache were all of that memory. The weights take a share, so less may do.
    enough = math.ceil(round(current * stable.tokens / target.tokens * 100, 6)) / 100
    if enough <= _HIGHEST_SAFE_UTILIZATION:
        return f"Raising engine.gpuMemoryUtilization from {current:g} to {enough:g} would restore it."
    return (
        f"Raising engine.gpuMemoryUtilization from {current:g} to {_HIGHEST_SAFE_UTILIZATION} "
        "would restore some or all of it."
    )
