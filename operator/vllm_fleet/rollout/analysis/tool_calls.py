"""A build that never calls a tool, as after a broken parser. This needs no copies, and few requests."""

from collections.abc import Iterator

from vllm_fleet.api.checks import Result
from vllm_fleet.api.evidence import MAX_KINDS, Evidence, Tally
from vllm_fleet.rollout.analysis.confidence import Share
from vllm_fleet.rollout.analysis.schedule import Schedule
from vllm_fleet.rollout.analysis.stage import Mode, Stage

_SURE, _LIKELY = 0.001, 0.05  # Chances. The first is looked at again and again.


def missing_tool_calls(evidence: Evidence, stage: Stage) -> tuple[Result, str] | None:
    """The old build calls tools and the new one never has, which may still be chance."""
    if not (kinds := sorted(_never_called(evidence))):
        return None
    chance, found = kinds[0]
    if chance < _SURE:
        return Result.FAIL, found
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
