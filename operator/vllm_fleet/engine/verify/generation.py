"""Holds the new build against itself, so this needs neither an old pod nor the same model.

A prompt runs through other kernels than a generated token, so a build can prefill right and decode wrong.
"""

from dataclasses import replace

from vllm_fleet.api.checks import Check, Result
from vllm_fleet.engine.client import Engine, Kind
from vllm_fleet.engine.verify import results
from vllm_fleet.engine.verify.prompts import BUILT_IN
from vllm_fleet.engine.verify.tasks import in_batches
from vllm_fleet.engine.verify.trial import LEFT_OUT, Trial, skipped
from vllm_fleet.rollout.comparisons import outputs as compare
from vllm_fleet.rollout.comparisons.outputs import GENERATION, Choice, Difference, Noise

_EVERY = 4


async def check(trial: Trial) -> list[Check]:
    if "Outputs" in trial.options.skip:
        return skipped(LEFT_OUT, GENERATION)
    if (await trial.target.discover()).kind is not Kind.GENERATES:
        return skipped("The model does not generate text.", GENERATION)
    difference = await _from_itself(trial.target)
    found = compare.judge(GENERATION, difference, Noise(), trial.tolerance)
    if found.result is not Result.PASS:
        if isinstance(trial.stable, Engine) and trial.same_model:
            noise = (await _from_itself(trial.stable)).as_noise
            return [trial.blaming_node(compare.judge(GENERATION, difference, noise, trial.tolerance))]
        # A quantized KV cache moves decoding away from prefill, and without an old pod nothing shows how far.
        found = compare.judge(GENERATION, difference, Noise(), replace(trial.tolerance, requantized=True))
    return [trial.blaming_node(found.model_copy(update={"stable": None}))]


async def _from_itself(engine: Engine) -> Difference:
    async def both_ways(place: tuple[results.Answer, int]) -> tuple[Choice, Choice]:
        answer, at = place
        prefilled = await engine.continue_greedily(answer.prompt + answer.continuation.tokens[:at], 1)
        return results.choices(answer.continuation)[at], results.choices(prefilled)[0]

    answers = await results.generate(engine, await results.shortened(engine, BUILT_IN))
    places = [(answer, at) for answer in answers for at in range(len(answer.continuation.tokens))[::-_EVERY]]
    difference = compare.between_choices(await in_batches(both_ways, places))
    return replace(difference, subject=f"Decoding and prefilling the same {len(places)} tokens")
