"""A build that never calls a tool, or never says more than a word. This needs no copies, and few requests."""

from collections.abc import Iterator

from vllm_fleet.api.checks import Result
from vllm_fleet.api.evidence import MAX_KINDS, Evidence, Tally
from vllm_fleet.rollout.analysis.confidence import Share
from vllm_fleet.rollout.analysis.pairs import stops_after_a_word
from vllm_fleet.rollout.analysis.request_log import Reply
from vllm_fleet.rollout.analysis.stage import AnalysisMode, Schedule, Stage

_SURE, _LIKELY = 0.001, 0.05  # Chances. The first is looked at again and again.
_MOST, _FEW = 0.75, 0.25


def counts(reply: Reply, *, is_new: bool) -> dict[str, int]:
    """What a good reply adds to its build's tally."""
    # What the new build gives as reasoning, the old one may have left in its answer.
    is_comparable = reply.answer_bytes > 0 and not (is_new and reply.reasoning_bytes)
    return {
        "unpaired": 1,
        "unpaired_tool_calls": int(reply.called_tool),
        "unpaired_one_word": int(is_comparable and stops_after_a_word(reply)),
    }


def one_word_replies(evidence: Evidence) -> tuple[Result, str] | None:
    """It only pauses, since a classifier's connection may lead to a new pod."""
    old_kinds = {tally.name: tally for tally in evidence.stable.kinds}
    for tally in evidence.target.kinds:
        old, new = (
            Share(each.unpaired_one_word, each.unpaired)
            for each in (old_kinds.get(tally.name, Tally()), tally)
        )
        if new.surely_above(_MOST) and old.likely_below(_FEW):
            found = f"{new.bad:.0f} of {new.total:.0f} replies to {tally.name} stopped after a word"
            return Result.INCONCLUSIVE, f"{found}; the old build had {old.bad:.0f} of {old.total:.0f}"
    return None


def missing_tool_calls(evidence: Evidence, stage: Stage) -> tuple[Result, str] | None:
    """The old build calls tools and the new one never has, which may still be chance."""
    if not (kinds := sorted(_never_called(evidence))):
        return None
    chance, found = kinds[0]
    if chance < _SURE:
        return Result.FAIL if stage.same_weights else Result.INCONCLUSIVE, found
    if not (stage.mode is AnalysisMode.SHADOW or (stage.mode is AnalysisMode.ANALYZE and stage.is_last)):
        return Result.WARN, found
    if evidence.observed_seconds < Schedule.of(stage.options).wait_end:
        return Result.RUNNING, f"{found}; waiting for more requests with tools"
    return Result.INCONCLUSIVE if chance < _LIKELY else Result.WARN, f"{found}: too few to tell"


def _never_called(evidence: Evidence) -> Iterator[tuple[float, str]]:
    """For each such kind, the chance that equal builds would differ so."""
    new_kinds = {tally.name: tally for tally in evidence.target.kinds}
    for tally in evidence.stable.kinds:
        if tally.name not in new_kinds and len(new_kinds) >= MAX_KINDS:
            continue  # Its figures may have been dropped.
        old, new = _tool_calls(tally), _tool_calls(new_kinds.get(tally.name, Tally()))
        if "tools" in tally.name.split() and old.bad and not new.bad:
            found = f"0 of {new.total:.0f} replies to {tally.name} called a tool"
            yield old.chance_beside(new), f"{found}; the old build had {old.bad:.0f} of {old.total:.0f}"


def _tool_calls(tally: Tally) -> Share:
    return Share(tally.tool_calls + tally.unpaired_tool_calls, tally.pairs + tally.unpaired)
