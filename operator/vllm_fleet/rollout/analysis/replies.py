"""Replies that are whole and useless, as after a broken tool parser or a lost stop token."""

from collections.abc import Iterator

from vllm_fleet.api.checks import Result
from vllm_fleet.api.evidence import MAX_KINDS, Evidence, Tally
from vllm_fleet.rollout.analysis.confidence import Share
from vllm_fleet.rollout.analysis.schedule import Schedule
from vllm_fleet.rollout.analysis.stage import Mode, Stage

_FEWEST = 10
_OFTEN, _HARDLY_EVER = 0.3, 0.05
_SURE, _LIKELY = 0.001, 0.05  # Chances. The first is looked at again and again.


def changed_replies(evidence: Evidence) -> str | None:
    """What the old build's replies often did, and the new one's to the same requests hardly ever do."""
    old_kinds = {tally.name: tally for tally in evidence.stable.kinds}
    for new in evidence.target.kinds:
        old = old_kinds.get(new.name, Tally())
        old_total, new_total = old.pairs, new.pairs
        for what, before, now in (
            ("called a tool", old.tool_calls, new.tool_calls),
            ("ended by themselves", old_total - old.truncated, new_total - new.truncated),
        ):
            if before < max(_FEWEST, _OFTEN * old_total) or now >= _HARDLY_EVER * new_total:
                continue
            if Share(new_total - now, new_total).surely_above(1 - before / old_total / 2):
                found = f"{now} of {new_total} replies to {new.name} {what}"
                return f"{found}; the old build had {before} of {old_total}"
    return next((found for chance, found in _never_called(evidence) if chance < _SURE), None)


def missing_tool_calls(evidence: Evidence, stage: Stage) -> tuple[Result, str] | None:
    """The old build calls tools and the new one never has, but that may still be chance."""
    if not (kinds := sorted(_never_called(evidence))):
        return None
    chance, found = kinds[0]
    if not (stage.mode is Mode.SHADOW or (stage.mode is Mode.ANALYZE and stage.is_last)):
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
        if old.bad and not new.bad:
            found = f"0 of {new.total:.0f} replies to {tally.name} called a tool"
            yield old.chance_beside(new), f"{found}; the old build had {old.bad:.0f} of {old.total:.0f}"


def _tool_calls(tally: Tally) -> Share:
    return Share(tally.tool_calls + tally.unpaired_tool_calls, tally.pairs + tally.unpaired)
