"""Which build computes garbage, if one does. That two builds differ does not show which is right."""

from collections.abc import Sequence
from dataclasses import dataclass

from vllm_fleet.api.checks import Check, Result
from vllm_fleet.rollout.comparisons.outputs import OUTPUTS
from vllm_fleet.util.text import percent

LONG_PROMPT = "longPrompt"

# Shares of the sanity questions answered rightly. Between the two, they show nothing.
_SANE = 0.75
_GARBAGE = 0.4
_PROMOTE = "If it is sound, promote the rollout."


@dataclass(frozen=True)
class Sanity:
    """The share of the sanity questions that each build got right. None if it could not be asked."""

    old: float | None
    new: float | None

    def __str__(self) -> str:
        old = "" if self.old is None else f", and the old one {percent(self.old)}"
        return f"The new build gets {percent(self.new or 0)} of the sanity questions right{old}."


def is_sane(share: float | None) -> bool:
    return share is not None and share >= _SANE


def is_garbage(share: float | None) -> bool:
    return share is not None and share <= _GARBAGE


def weigh(check: Check, sanity: Sanity, earlier: Sequence[Result]) -> Check:
    """`check` holds the new build against the old one.

    `earlier` holds it against each stored reference that is not garbage and that the old build has left.
    """
    if is_garbage(sanity.new):
        if is_sane(sanity.old) or Result.FAIL in earlier:
            return _amended(check, Result.FAIL, f"It computes garbage. {sanity}")
        # Both may be, or the model may just be no good at such questions.
        return _amended(check, Result.WARN if check.result is Result.PASS else check.result, str(sanity))
    if check.result is Result.PASS:
        return check
    if agreeing := earlier.count(Result.PASS):
        # With nothing else to go by, one reference may as well be that of an earlier fault.
        if is_sane(sanity.new) or agreeing > 1:
            return _cure(check, "The new build computes what a stored reference holds.")
        finding = f"But it agrees with an earlier revision, so either may be wrong. {_PROMOTE}"
        return _amended(check, Result.INCONCLUSIVE, finding)
    if is_garbage(sanity.old) and is_sane(sanity.new):
        if Result.FAIL in earlier:
            finding = f"The old build computes garbage, but the new one differs from earlier ones. {_PROMOTE}"
            return _amended(check, Result.INCONCLUSIVE, finding)
        return _cure(check, str(sanity))
    return check


def without_comparison(reason: str, result: Result, sanity: Sanity) -> Check:
    """`result` stands unless the new build looks like garbage, and the old one is not known to as well."""
    check = Check(name=OUTPUTS, result=result, message=reason)
    if is_garbage(sanity.new) and not is_garbage(sanity.old) and result is not Result.ERROR:
        return _amended(check, Result.INCONCLUSIVE, f"{sanity} It may compute garbage. {_PROMOTE}")
    return check if sanity.new is None else _amended(check, result, str(sanity))


def after_long_prompt(sanity: Sanity, *, same_model: bool, may_wait: bool) -> Check:
    """`may_wait` says that an old pod is expected back."""
    check = Check(name=LONG_PROMPT, result=Result.PASS, message=f"After a long prompt: {sanity}")
    if not is_garbage(sanity.new):
        return check
    if is_sane(sanity.old) and same_model:
        return _amended(check, Result.FAIL, "It computes garbage there.")
    if sanity.old is None and may_wait:
        return _amended(check, Result.ERROR, "No old pod is ready to compare with.")
    if sanity.old is None or is_sane(sanity.old):
        return _amended(check, Result.INCONCLUSIVE, f"It may compute garbage there. {_PROMOTE}")
    return _amended(check, Result.WARN, "The model may be no good at them.")


def _cure(check: Check, evidence: str) -> Check:
    message = f"The builds differ by {check.target}, and it is the old one that is wrong. {evidence}"
    return check.model_copy(update={"result": Result.WARN, "message": message, "is_cure": True})


def _amended(check: Check, result: Result, finding: str) -> Check:
    return check.model_copy(update={"result": result, "message": f"{check.message} {finding}"})
