"""Whether the new pod answers whole requests, and still offers what clients of the old one use."""

import asyncio

from vllm_fleet.api.checks import Check, Result, amounts
from vllm_fleet.checks.verify.context import VerifyContext, worst_first
from vllm_fleet.checks.verify.old_pod import Absence, is_healthy
from vllm_fleet.checks.verify.tasks import together
from vllm_fleet.clients.vllm.client import EngineClient, Kind, ServedModel
from vllm_fleet.clients.vllm.failures import Broken, Disconnected, EngineError, Refused
from vllm_fleet.rollout.old_pods import OldPods
from vllm_fleet.util.text import duration

SMOKE = "smoke"

_PROMPT = "Name three rivers."
_TOKENS = 8


async def check(context: VerifyContext) -> list[Check]:
    # The old pod goes first: what it offers, and how it fails, decide how the new one is judged.
    old, old_time = context.reference.model if context.reference else None, None
    if isinstance(context.stable, EngineClient):
        old = await context.stable.discover()
        old_time = None if old.kind is Kind.UNKNOWN else await _answer_time(context.stable)
    new = await context.target.discover(old.kind if old and context.same_model else None)
    if new.kind is Kind.UNKNOWN:
        return [_untestable(old if context.same_model else None)]
    if isinstance(context.stable, EngineClient) and old and old.kind is Kind.UNKNOWN and context.same_model:
        raise Refused(context.stable.endpoint.name, "refuses every request")
    new_time = await _answer_time(context.target)

    findings = await _differences(context, old, new) if old else []
    summary = f"The model {new.kind}, and answered a request."
    if new.kind is Kind.GENERATES:
        chat_failure = await failure_of(context.target, chat=True)
        findings += await _chat_differences(context, chat_failure)
        summary = "A completion and a chat streamed to their ends."
        if chat_failure:
            summary = (
                "A completion streamed to its end. Chats are refused, as by a model with no chat template."
            )
    if others := [name for name in new.names if name != new.name]:
        summary += f" So did a request for each other served name ({len(others)})."
        findings += [finding for name in others for finding in await _name_differences(context, name)]

    findings = worst_first(findings)[:3] or [_finding(Result.PASS, summary)]
    message = " ".join(finding.message for finding in findings)
    stable, target = None if old_time is None else duration(old_time), duration(new_time)
    both, result = amounts(old_time, new_time), findings[0].result
    return [Check(name=SMOKE, result=result, stable=stable, target=target, amounts=both, message=message)]


async def failure_of(engine: EngineClient, *, chat: bool = False) -> EngineError | None:
    """How the engine itself fails a request. What may be the network's doing is raised."""
    try:
        await _ask(engine, chat=chat)
    except Disconnected:
        raise
    except (Broken, Refused) as failure:
        return failure
    return None


async def _ask(engine: EngineClient, *, chat: bool = False) -> None:
    if (await engine.discover()).kind is not Kind.GENERATES:
        await engine.exercise(_PROMPT, _TOKENS)
        return
    # A model may open with tokens that are no text, such as the header of its reasoning.
    for prompt, tokens in ((_PROMPT, _TOKENS), ("Count from one to ten.", 4 * _TOKENS)):
        if (await engine.stream(prompt, tokens, chat=chat)).has_content:
            return
    raise Broken(engine.endpoint.name, f"answered a {'chat' if chat else 'completion'} with no text")


async def _answer_time(engine: EngineClient) -> float:
    clock = asyncio.get_running_loop().time
    started = clock()
    await _ask(engine)
    return clock() - started


def _untestable(old: ServedModel | None) -> Check:
    if old and old.kind is not Kind.UNKNOWN:
        return _finding(Result.FAIL, f"The old pod {old.kind}, but the new one {Kind.UNKNOWN}.")
    message = (
        f"The new pod {Kind.UNKNOWN}, so nothing was tested. "
        "Promote the rollout, or leave the verify step out for this model."
    )
    return _finding(Result.INCONCLUSIVE, message)


async def _differences(context: VerifyContext, old: ServedModel, new: ServedModel) -> list[Check]:
    findings = []
    if old.kind not in (new.kind, Kind.UNKNOWN) and not await context.target.offers(old.kind):
        # One that the old pod also offers is the same model with a route less, as after a downgrade.
        is_kept = isinstance(context.stable, EngineClient) and await context.stable.offers(new.kind)
        result = Result.FAIL if context.same_model and not is_kept else Result.INCONCLUSIVE
        findings.append(_finding(result, f"The old pod {old.kind}, but the new one {new.kind}."))
    if lost := sorted(set(old.names) - set(new.names)):
        renamed = (
            f"Clients that ask for {lost[0]!r:.100} would get 404: the new pod serves {new.name!r:.100}. "
            "Keep the name with model.servedName, or promote the rollout if the change is meant."
        )
        findings.append(_finding(Result.INCONCLUSIVE, renamed))
    if old.max_length and new.max_length and new.max_length < old.max_length:
        shorter = f"The longest request shrank from {old.max_length:,} to {new.max_length:,} tokens."
        findings.append(_finding(Result.WARN, shorter))
    return findings


async def _chat_differences(context: VerifyContext, failure: EngineError | None) -> list[Check]:
    old = context.stable
    if failure is None:
        return (
            await _template_differences(old, context.target)
            if isinstance(old, EngineClient) and context.same_model
            else []
        )
    if not isinstance(failure, Refused):
        return await _unless_alike(context, old, failure, "chats", chat=True)
    if isinstance(old, EngineClient):
        took_chats = not isinstance(await failure_of(old, chat=True), Refused)
    elif reference := context.reference or next(iter(context.earlier_references), None):
        took_chats = reference.answers_chats
    else:
        return [_unexplained_refusal(failure, old)]
    result = Result.FAIL if context.same_model else Result.INCONCLUSIVE
    return (
        [_finding(result, f"The old pod answers chats, but the new pod {failure.in_full}.")]
        if took_chats
        else []
    )


def _unexplained_refusal(failure: Refused, absence: Absence) -> Check:
    found = f"The new pod {failure.in_full}, and it is not known whether the old build did. {absence.reason}"
    if not absence.is_final:
        return _finding(Result.ERROR, found)
    if "chat template" in failure.detail:  # As vLLM says of a base model.
        return _finding(Result.WARN, found)
    return _finding(Result.INCONCLUSIVE, f"{found} If no client sends chats, promote the rollout.")


async def _template_differences(*engines: EngineClient) -> list[Check]:
    try:
        old, new = await together(*(engine.tokenize(_PROMPT, chat=True) for engine in engines))
    except Refused:
        return []
    changed = (
        f"The chat template changed: one message gives other tokens ({len(old)} before, {len(new)} now)."
    )
    return [] if old == new else [_finding(Result.WARN, changed)]


async def _name_differences(context: VerifyContext, name: str) -> list[Check]:
    if not (failure := await failure_of(await context.target.named(name))):
        return []
    old = context.stable
    if isinstance(old, EngineClient):
        is_served = name in (await old.discover()).names
        old = await old.named(name) if is_served else Absence(OldPods.REPLACED, "It is new.")
    return await _unless_alike(context, old, failure, f"requests for {name!r:.100}")


async def _unless_alike(
    context: VerifyContext,
    old: EngineClient | Absence,
    failure: EngineError,
    requests: str,
    *,
    chat: bool = False,
) -> list[Check]:
    """Raises `failure` unless the old pod has the same fault. What killed the new pod is not tried on it."""
    if (
        isinstance(old, EngineClient)
        and await is_healthy(context.target)
        and await failure_of(old, chat=chat)
    ):
        return [_finding(Result.WARN, f"Both builds fail {requests}: {failure.in_full}.")]
    raise type(failure)(failure.pod, f"{failure.what}, for {requests}", failure.detail)


def _finding(result: Result, message: str) -> Check:
    return Check(name=SMOKE, result=result, message=message)
