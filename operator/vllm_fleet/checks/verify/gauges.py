"""What `verify` reads from /metrics. Each is None where the pod does not tell."""

import math
from dataclasses import dataclass

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from vllm_fleet.clients.vllm.client import EngineClient
from vllm_fleet.clients.vllm.failures import Broken, Refused
from vllm_fleet.rollout.comparisons.startup import KVCache


@dataclass(frozen=True)
class PrefixCache:
    is_on: bool
    block_size: int
    engines: int
    """Data parallelism gives each its own cache."""


async def running_requests(engine: EngineClient) -> int | None:
    return await _total(engine, "vllm:num_requests_running")


async def generated_tokens(engine: EngineClient) -> int | None:
    return await _total(engine, "vllm:generation_tokens_total")


async def prefix_hits(engine: EngineClient) -> int | None:
    return await _total(engine, "vllm:prefix_cache_hits_total", "vllm:gpu_prefix_cache_hits_total")


async def speculates(engine: EngineClient) -> bool:
    return await _total(engine, "vllm:spec_decode_num_drafts_total") is not None


async def prefix_cache(engine: EngineClient) -> PrefixCache | None:
    if not (caches := await _cache_settings(engine)):
        return None
    is_on = caches[0].get("enable_prefix_caching") != "False"
    return PrefixCache(is_on, round(_number(caches[0], "block_size")), len(caches))


async def kv_cache(engine: EngineClient) -> KVCache | None:
    caches = await _cache_settings(engine)
    # Data parallelism gives each engine a cache. Old releases report only blocks.
    tokens = sum(
        _number(cache, "kv_cache_size_tokens")
        or _number(cache, "num_gpu_blocks") * _number(cache, "block_size")
        for cache in caches
    )
    return (
        KVCache(round(tokens), _number(caches[0], "gpu_memory_utilization") or None) if tokens >= 1 else None
    )


async def _cache_settings(engine: EngineClient) -> list[dict[str, str]]:
    return [sample.labels for sample in await _samples(engine, "vllm:cache_config_info")]


async def _total(engine: EngineClient, *names: str) -> int | None:
    values = [sample.value for sample in await _samples(engine, *names)]
    return round(sum(values)) if values and 0 <= sum(values) < math.inf else None


async def _samples(engine: EngineClient, *names: str) -> list[Sample]:
    try:
        page = await engine.metrics_page()
        lines = [line for line in page.splitlines() if line.partition("{")[0].partition(" ")[0] in names]
        families = list(text_string_to_metric_families("\n".join(lines)))
    except (Broken, Refused, IndexError, ValueError):
        return []
    return [sample for family in families for sample in family.samples]


def _number(labels: dict[str, str], name: str) -> float:
    """Zero for a label that is missing or "None"."""
    text = labels.get(name, "")
    return float(text) if text.replace(".", "", 1).isdecimal() else 0
