"""Holds the new build against itself, so this needs neither an old pod nor the same model.

A prompt runs through other kernels than a generated token, so a build can prefill right and decode wrong.
"""

from dataclasses import replace

from vllm_fleet.api.checks import Check, Result
from vllm_fleet.checks.verify import results
from vllm_fleet.checks.verify.context import LEFT_OUT, VerifyContext, skipped
from vllm_fleet.checks.verify.prompts import BUILT_IN
from vllm_fleet.checks.verify.tasks import in_batches
from vllm_fleet.clients.vllm.client import EngineClient, Kind
from vllm_fleet.rollout.comparisons import outputs as compare
from vllm_fleet.rollout.comparisons.outputs import GENERATION, Choice, Difference, Noise

_EVERY = 4


async def check(context: VerifyContext) -> list[Check]:
    if "Outputs" in context.options.skip:
        return skipped(LEFT_OUT, GENERATION)
    if (await context.target.discover()).kind is not Kind.GENERATES:
        return skipped("The model does not generate text.", GENERATION)
    difference = await _from_itself(context.target)
    found = compare.judge(GENERATION, difference, Noise(), context.tolerance)
    if found.result is not Result.PASS:
        if isinstance(context.stable, EngineClient) and context.same_model:
            noise = (await _from_itself(context.stable)).as_noise
            return [context.blaming_node(compare.judge(GENERATION, difference, noise, context.tolerance))]
        # A quantized KV cache moves decoding away from prefill, and without an old pod nothing shows how far.
        found = compare.judge(GENERATION, difference, Noise(), replace(context.tolerance, requantized=True))
    return [context.blaming_node(found.model_copy(update={"stable": None, "amounts": None}))]


async def _from_itself(engine: EngineClient) -> Difference:
    async def both_ways(place: tuple[results.ModelOutput, int]) -> tuple[Choice, Choice]:
        answer, at = place
        prefilled = await engine.continue_greedily(answer.prompt + answer.continuation.tokens[:at], 1)
        return results.choices(answer.continuation)[at], results.choices(prefilled)[0]

    answers = await results.generate(engine, await results.shortened(engine, BUILT_IN))
    places = [(answer, at) for answer in answers for at in range(len(answer.continuation.tokens))[::-_EVERY]]
    difference = compare.between_choices(await in_batches(both_ways, places))
    return replace(difference, subject=f"Decoding and prefilling the same {len(places)} tokens")
