"""Replies that are whole and useless, as after a broken tool parser or a lost stop token."""

from vllm_fleet.api.evidence import Evidence, Tally
from vllm_fleet.rollout.analysis.confidence import Share

_FEWEST = 10
_OFTEN, _HARDLY_EVER = 0.3, 0.05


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
    return None
