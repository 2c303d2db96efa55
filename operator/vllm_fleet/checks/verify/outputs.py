"""Compares what the new pod computes, for the model and each adapter, with an old pod or its reference."""

from collections.abc import Sequence
from dataclasses import dataclass

from vllm_fleet.api.checks import Check, Result
from vllm_fleet.checks.verify import results, sanity, smoke
from vllm_fleet.checks.verify.context import LEFT_OUT, VerifyContext, skipped, worst_first
from vllm_fleet.checks.verify.old_pod import Absence
from vllm_fleet.checks.verify.prompts import ADAPTER_PROMPTS, BUILT_IN
from vllm_fleet.checks.verify.results import Results
from vllm_fleet.clients.vllm.client import EngineClient, Kind, ServedModel
from vllm_fleet.rollout.comparisons import garbage
from vllm_fleet.rollout.comparisons import outputs as compare
from vllm_fleet.rollout.comparisons.garbage import Sanity
from vllm_fleet.rollout.comparisons.outputs import OUTPUTS
from vllm_fleet.rollout.old_pods import OldPods

_MOST_REFERENCES = 4


@dataclass(frozen=True)
class _Subject:
    """The base model or one adapter, on both sides."""

    context: VerifyContext
    adapter: str
    model: ServedModel
    new: EngineClient
    old: EngineClient | Absence

    def is_like(self, other: ServedModel) -> bool:
        """Whether `other` has the same weights under this name, and answers on the same route."""
        same_path = other.adapters.get(self.adapter) == self.model.adapters.get(self.adapter)
        return self.context.same_model and other.kind is self.model.kind and same_path


async def check(context: VerifyContext) -> list[Check]:
    if "Outputs" in context.options.skip:
        return skipped(LEFT_OUT, OUTPUTS)
    model = await context.target.discover()
    if model.kind is Kind.UNKNOWN:
        return skipped(f"The model {Kind.UNKNOWN}.", OUTPUTS)
    checks = [await _check(_Subject(context, "", model, context.target, context.stable))]
    for name in model.adapters:
        if any(each.result in (Result.FAIL, Result.ERROR) for each in checks):
            break
        found = await _check_adapter(context, model, name)
        checks.append(found.model_copy(update={"message": f"Adapter {name!r:.100}: {found.message}"}))
    worst, adapters = worst_first(checks)[0], checks[1:]
    if worst is not checks[0] or not adapters:
        return [worst]
    agreeing = sum(each.result is Result.PASS for each in adapters)
    notes = [each.message for each in adapters if each.result is Result.SKIPPED][:2]
    message = " ".join([worst.message, f"Adapters that agree too: {agreeing} of {len(adapters)}.", *notes])
    return [worst.model_copy(update={"message": message})]


async def _check_adapter(context: VerifyContext, model: ServedModel, name: str) -> Check:
    old, new = context.stable, await context.target.named(name)
    if isinstance(old, EngineClient) and name in (await old.discover()).adapters:
        old = await old.named(name)
        if failure := await smoke.failure_of(old):
            old = Absence(OldPods.BROKEN, f"The old pod {failure.what}.", failure)
            if await smoke.failure_of(new):
                return Check(name=OUTPUTS, result=Result.SKIPPED, message="Neither pod can serve it.")
    return await _check(_Subject(context, name, model, new, old))


async def _check(subject: _Subject) -> Check:
    context, old = subject.context, subject.old
    new_sanity = await sanity.ask(subject.new)
    if isinstance(old, Absence):
        return await _without_old_pod(subject, old, new_sanity)
    old_model = await old.discover()
    if not subject.is_like(old_model):
        old_sanity = await sanity.ask(old) if old_model.kind is subject.model.kind else None
        return _changed(subject, Sanity(old_sanity, new_sanity))
    texts = (context.prompts or BUILT_IN)[: ADAPTER_PROMPTS if subject.adapter else None]
    expected = await results.record(old, await results.shortened(subject.new, texts))
    return await _weighed(subject, expected, texts, new_sanity)


async def _without_old_pod(subject: _Subject, absence: Absence, new_sanity: float | None) -> Check:
    context, reference = subject.context, subject.context.reference
    expected = reference.results.get(subject.adapter) if reference else None
    sanities = Sanity(expected.sanity if expected else None, new_sanity)
    if not context.same_model or (reference and reference.results and not subject.is_like(reference.model)):
        return _changed(subject, sanities)
    if expected:
        found = await _weighed(subject, expected, BUILT_IN, new_sanity)
        note = "The old revision's stored reference was used"
        if context.prompts and found.result is Result.PASS:
            found = found.model_copy(update={"result": Result.WARN if absence.is_final else Result.ERROR})
            note += ", which does not cover your own prompts"
        return found.model_copy(update={"message": f"{found.message} {absence.reason} {note}."})

    reason = f"{absence.reason} The old revision has no stored reference"
    if context.has_damaged_reference:
        reason = f"{absence.reason} The old revision's stored reference is damaged, or of another version"
    if absence.old_pods is OldPods.BROKEN:
        for earlier in _stored(subject)[:1]:
            found = await _weighed(subject, earlier, BUILT_IN, new_sanity)
            note = f"{reason}, so that of an earlier revision was used."
            return found.model_copy(update={"message": f"{found.message} {note}"})
        return garbage.without_comparison(f"{reason}.", Result.WARN, sanities)
    if not absence.is_final or context.has_damaged_reference:
        return garbage.without_comparison(f"{reason}.", Result.ERROR, sanities)
    advice = "so nothing was compared. To go on without, promote the rollout."
    return garbage.without_comparison(f"{reason}, {advice}", Result.INCONCLUSIVE, sanities)


def _changed(subject: _Subject, sanities: Sanity) -> Check:
    what = "It is new, or has another path" if subject.adapter else "The model changed"
    return garbage.without_comparison(
        f"{what}, so its outputs are meant to differ.", Result.SKIPPED, sanities
    )


async def _weighed(
    subject: _Subject, expected: Results, texts: Sequence[str], new_sanity: float | None
) -> Check:
    found = await _compare(subject, subject.new, expected, texts)
    earlier = []
    if found.result is not Result.PASS or garbage.is_garbage(new_sanity):
        for stored in _stored(subject):
            if stored is not expected and await _has_left(subject, stored):
                earlier.append((await _compare(subject, subject.new, stored, BUILT_IN)).result)
    weighed = garbage.weigh(found, Sanity(expected.sanity, new_sanity), earlier)
    # A node that computes the base model rightly is not what spoils an adapter.
    may_be_node = weighed.result is Result.FAIL and not subject.adapter
    return weighed if may_be_node else weighed.model_copy(update={"node": None})


def _stored(subject: _Subject) -> list[Results]:
    """What the references hold for the subject, unless it is garbage."""
    references = (subject.context.reference, *subject.context.earlier_references)
    found = (each.results.get(subject.adapter) for each in references if each and subject.is_like(each.model))
    return [each for each in found if each and not garbage.is_garbage(each.sanity)][:_MOST_REFERENCES]


async def _has_left(subject: _Subject, stored: Results) -> bool:
    """A reference that the old pod agrees with says nothing against it, as on the user's own prompts."""
    if isinstance(subject.old, Absence):
        return True
    return (await _compare(subject, subject.old, stored, BUILT_IN)).result is not Result.PASS


async def _compare(subject: _Subject, engine: EngineClient, expected: Results, texts: Sequence[str]) -> Check:
    texts, tolerance = expected.cut(texts), subject.context.tolerance
    if expected.pooled:
        pooled = await results.pool(engine, texts)
        if reshaped := compare.reshaped(
            *([each.size for each in side] for side in (expected.pooled, pooled))
        ):
            return reshaped
        difference = results.between_pooled(subject.model.kind, expected.pooled, pooled)
        return subject.context.blaming_node(compare.judge(OUTPUTS, difference, expected.noise, tolerance))

    room = (await engine.discover()).max_length or 2**31
    answers = [each for each in expected.answers if len(each.prompt + each.continuation.tokens) <= room]
    if not answers:
        return _in_doubt(Check(name=OUTPUTS, result=Result.SKIPPED), "No stored prompt fits the model.")
    replays = await results.replay(engine, answers)
    found = compare.judge(OUTPUTS, results.between_replays(replays), expected.noise, tolerance)
    if found.result is Result.FAIL:
        return subject.context.blaming_node(found)
    # Both went by the old pod's token ids, which would hide a changed tokenizer.
    pairs = zip(texts, expected.answers, strict=True)
    if changed := sum([await engine.tokenize(text) != answer.prompt for text, answer in pairs]):
        return _in_doubt(
            found, f"The tokenizer changed: {changed} of {len(texts)} prompts give other tokens."
        )
    spellings = [each.is_spelt_alike for each in replays]
    if spellings.count(False) > spellings.count(True):
        return _in_doubt(found, "The two builds turn the same tokens into different text.")
    return found


def _in_doubt(check: Check, finding: str) -> Check:
    message = f"{finding} If that is meant, promote the rollout."
    return check.model_copy(update={"result": Result.INCONCLUSIVE, "message": message})
