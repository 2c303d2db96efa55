"""Whether the new build still makes sense deep into a prompt, where other attention kernels run."""

from contextlib import suppress

from vllm_fleet.api.checks import Check, Result
from vllm_fleet.checks.verify import sanity
from vllm_fleet.checks.verify.benchmark_requests import random_text
from vllm_fleet.checks.verify.context import LEFT_OUT, VerifyContext, skipped
from vllm_fleet.checks.verify.old_pod import Absence, is_healthy
from vllm_fleet.clients.vllm.client import EngineClient, Kind
from vllm_fleet.clients.vllm.failures import Broken, Disconnected, Hung, Refused
from vllm_fleet.rollout.comparisons import garbage
from vllm_fleet.rollout.comparisons.garbage import LONG_PROMPT, Sanity

_WORDS = 9000  # Past the usual sliding windows, and past a first chunk of 8,192 in the prefill.


async def check(context: VerifyContext) -> list[Check]:
    """An old pod has clients, so it gets the long prompts only if the new pod has got them wrong."""
    if "Outputs" in context.options.skip:
        return skipped(LEFT_OUT, LONG_PROMPT)
    model = await context.target.discover()
    if model.kind is not Kind.GENERATES:
        return skipped("The model does not generate text.", LONG_PROMPT)
    text, old = random_text(min(_WORDS, (model.max_length or 2**31) // 2)), context.stable
    try:
        new = await sanity.ask_after(context.target, text)
    except (Hung, Refused) as failure:  # On a slow device, or with less room than the model states.
        return [Check(name=LONG_PROMPT, result=Result.WARN, message=f"Not tested: {failure.in_full}.")]
    except Broken as failure:
        return [await _unless_alike(context, text, failure)]
    sanities = Sanity(None, new)
    if garbage.is_garbage(new) and isinstance(old, EngineClient):
        with suppress(Refused):  # It may have less room.
            sanities = Sanity(await sanity.ask_after(old, text), new)
    may_wait = isinstance(old, Absence) and not old.is_final
    found = garbage.after_long_prompt(sanities, same_model=context.same_model, may_wait=may_wait)
    return [context.blaming_node(found)]


async def _unless_alike(context: VerifyContext, text: str, failure: Broken) -> Check:
    """Raises `failure` if the old pod does better. What killed the new pod is not tried on it."""
    old, found = context.stable, f"After a long prompt, the new pod {failure.in_full}."
    if not (isinstance(old, EngineClient) and await is_healthy(context.target)):
        message = (
            f"{found} The old build may do the same. If no client sends such prompts, promote the rollout."
        )
        return Check(name=LONG_PROMPT, result=Result.INCONCLUSIVE, message=message)
    if not isinstance(failure, Disconnected):
        try:
            await sanity.ask_after(old, text)
        except (Broken, Refused):
            return Check(name=LONG_PROMPT, result=Result.WARN, message=f"{found} The old pod fails too.")
    raise failure
