"""Whether the KV cache is as large as before, and still spares a repeated prompt its prefill."""

from vllm_fleet.api.checks import Check, Result
from vllm_fleet.checks.verify import gauges
from vllm_fleet.checks.verify.benchmark_requests import random_text
from vllm_fleet.checks.verify.context import LEFT_OUT, VerifyContext, not_made, skipped, without_old_pod
from vllm_fleet.checks.verify.old_pod import Absence
from vllm_fleet.clients.vllm.client import EngineClient, Kind
from vllm_fleet.rollout.comparisons import startup
from vllm_fleet.rollout.comparisons.startup import KV_CACHE

PREFIX_CACHE = "prefixCache"

_FEWEST_WORDS = 64
_MOST_WORDS = 4096


async def check_size(context: VerifyContext) -> list[Check]:
    if "Benchmark" in context.options.skip:
        return skipped(LEFT_OUT, KV_CACHE)
    if isinstance(context.stable, Absence):
        return without_old_pod(context.stable, KV_CACHE)
    return [startup.kv_cache(await gauges.kv_cache(context.stable), await gauges.kv_cache(context.target))]


async def check_prefixes(context: VerifyContext) -> list[Check]:
    """The benchmark's prompts are all new, so it cannot tell."""
    if "Benchmark" in context.options.skip:
        return skipped(LEFT_OUT, PREFIX_CACHE)
    if (await context.target.discover()).kind is not Kind.GENERATES:
        return skipped("The model does not generate text.", PREFIX_CACHE)
    cache = await gauges.prefix_cache(context.target)
    new = await _reused_tokens(context.target, cache)
    if new is None:
        return skipped("The new pod counts no cache hits, or no prompt fills its blocks.", PREFIX_CACHE)
    if new:
        message = "A repeated prompt was found in the cache."
        return [Check(name=PREFIX_CACHE, result=Result.PASS, target=f"{new} tokens", message=message)]
    if isinstance(context.stable, Absence):
        return without_old_pod(context.stable, PREFIX_CACHE)
    if not await _reused_tokens(context.stable, await gauges.prefix_cache(context.stable)):
        return skipped("Neither pod reuses a repeated prompt.", PREFIX_CACHE)
    cost = "Prompts that share a beginning, such as the turns of a chat, will start later."
    if cache and not cache.is_on:
        return not_made(Result.WARN, f"The new pod has its prefix cache switched off. {cost}", PREFIX_CACHE)
    message = (
        "The new pod's prefix cache is on, but does not find a repeated prompt, as the old one's does. "
        f"{cost} If that is acceptable, promote the rollout."
    )
    return not_made(Result.INCONCLUSIVE, message, PREFIX_CACHE)


async def _reused_tokens(engine: EngineClient, cache: gauges.PrefixCache | None) -> int | None:
    if cache is None or (before := await gauges.prefix_hits(engine)) is None:
        return None
    if not cache.is_on:
        return 0
    # Only whole blocks are kept, speculation drops the last, and a hybrid model's hold many hundred tokens.
    words = max(_FEWEST_WORDS, 3 * cache.block_size)
    if words > min(_MOST_WORDS, ((await engine.discover()).max_length or 2**31) - _FEWEST_WORDS):
        return None
    prompt = random_text(words)
    # Each engine may see it first, and a hybrid model may keep its state only from the second time on.
    for _ in range(cache.engines + 2):
        await engine.stream(prompt, 2)
    after = await gauges.prefix_hits(engine)
    return None if after is None else max(0, after - before)
