"""Both builds' whole replies to one request, side by side.

Sampling makes equal builds differ in many pairs, but each is then the worse one as often: a sign test.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from vllm_fleet.api.checks import Result
from vllm_fleet.api.evidence import Evidence, Tally
from vllm_fleet.rollout.analysis.confidence import MORE_OFTEN, Share
from vllm_fleet.rollout.analysis.nodes import only_node
from vllm_fleet.rollout.analysis.request_log import Reply
from vllm_fleet.rollout.analysis.stage import AnalysisMode, Schedule, Stage

_A_WORD, _A_SENTENCE = 12, 40  # Bytes.
_A_PROMPT = 4000  # Bytes.
FAR_LATER = 3
_FEWEST = 3


@dataclass(frozen=True)
class ReplyDifference:
    words: str
    applies: Callable[[Reply, Reply], bool]
    """To a reply, beside the other build's."""
    tolerated: float = 0
    """The share of pairs, where that is over maxErrorRate."""
    fails_over: float = 0
    """A smaller share only pauses, since a change of settings may be meant to bring it about."""
    is_of_any_model: bool = False
    """Whether other weights are no reason for it."""
    opposite: str | None = None
    """A difference of the old build's that this one may only mirror."""
    is_slowness: bool = False


def stops_after_a_word(reply: Reply) -> bool:
    return not (reply.called_tool or reply.truncated) and reply.answer_bytes <= _A_WORD


def _parses_reasoning(reply: Reply, other: Reply) -> bool:
    """Whether the other build's answer seems to hold what this one gives as reasoning."""
    has_both = reply.reasoning_bytes >= _A_SENTENCE and reply.answer_bytes > 0
    return (
        has_both
        and not other.reasoning_bytes
        and other.answer_bytes > reply.answer_bytes + reply.reasoning_bytes / 2
    )


def _is_one_word(reply: Reply, other: Reply) -> bool:
    return (
        stops_after_a_word(reply)
        and other.answer_bytes >= _A_SENTENCE
        and not _parses_reasoning(reply, other)
    )


def _is_shorter(reply: Reply, other: Reply) -> bool:
    has_none = not reply.answer_bytes and other.answer_bytes > 0
    is_shorter = other.answer_bytes >= max(_A_SENTENCE, 4 * reply.answer_bytes)
    return has_none or (is_shorter and not _parses_reasoning(reply, other))


def _is_not_json(reply: Reply, other: Reply) -> bool:
    return other.is_json and not (reply.is_json or reply.truncated) and reply.called_tool == other.called_tool


def _is_later(reply: Reply, other: Reply) -> bool:
    prefill, other_prefill = (each.fresh_bytes + each.recent_bytes for each in (reply, other))
    has_more_to_do = prefill > 2 * other_prefill + _A_PROMPT or reply.is_first_use > other.is_first_use
    if has_more_to_do:
        return False
    waits = [(reply.first_token, other.first_token)] if reply.first_token and other.first_token else []
    if not waits or (
        reply.batch <= other.batch + 1 and reply.prefilled_bytes <= 2 * other.prefilled_bytes + _A_PROMPT
    ):
        waits.append((reply.seconds, other.seconds * max(1, reply.tokens / max(1, other.tokens))))
    # The fuller a pod is, the likelier that a request has to wait for another to end.
    queued = reply.queued if reply.open_at_start > other.open_at_start else 0
    return any(wait - queued > FAR_LATER * usual + 1 + reply.open_at_start / 4 for wait, usual in waits)


DIFFERENCES = {
    "no_call": ReplyDifference(
        "called no tool", lambda reply, other: other.called_tool and not reply.called_tool, 0.03
    ),
    "one_word": ReplyDifference(
        "stopped after a word", _is_one_word, is_of_any_model=True, opposite="unending"
    ),
    "not_json": ReplyDifference("gave no valid JSON", _is_not_json, is_of_any_model=True),
    "no_logprobs": ReplyDifference(
        "gave no logprobs", lambda reply, other: other.has_logprobs > reply.has_logprobs, is_of_any_model=True
    ),
    "unparsed_reasoning": ReplyDifference(
        "left its reasoning in the answer", lambda reply, other: _parses_reasoning(other, reply), 0.2, 1
    ),
    "unending": ReplyDifference(
        "ran into the limit of tokens",
        lambda reply, other: reply.truncated > other.truncated,
        0.03,
        0.2,
        opposite="one_word",
    ),
    "shorter": ReplyDifference("gave a far shorter answer", _is_shorter, 0.2, 1),
    "later": ReplyDifference("took several times as long to answer", _is_later, is_slowness=True),
}
"""By the field of a `Tally` that counts it."""
COUNTS = ("pairs", "tool_calls", *DIFFERENCES)


def counts(reply: Reply, other: Reply, *, is_timed: bool) -> dict[str, int]:
    """What a pair adds to the tally of the build that gave `reply`."""
    compared = {name: each for name, each in DIFFERENCES.items() if is_timed or not each.is_slowness}
    differences = {name: int(each.applies(reply, other)) for name, each in compared.items()}
    return {"pairs": 1, "tool_calls": int(reply.called_tool), **differences}


def worse_replies(evidence: Evidence, stage: Stage) -> tuple[Result, str, str | None] | None:
    """With the node that may be the cause. Running while more copies may yet show it."""
    order = [Result.FAIL, Result.RUNNING, Result.INCONCLUSIVE, Result.WARN]
    return min(_findings(evidence, stage), key=lambda found: order.index(found[0]), default=None)


def _findings(evidence: Evidence, stage: Stage) -> Iterator[tuple[Result, str, str | None]]:
    if stage.mode not in (AnalysisMode.SHADOW, AnalysisMode.PROMOTED):
        return
    old_kinds = {tally.name: tally for tally in evidence.stable.kinds}
    may_wait = stage.mode.is_timed and evidence.observed_seconds < Schedule.of(stage.options).wait_end
    pairs = evidence.target.clients.pairs
    if may_wait and 0 < pairs < (earlier := evidence.stable.clients.pairs - pairs):
        # With fewer, a build that failed the last try could pass this one by luck.
        yield Result.RUNNING, f"{pairs} pairs of replies, and the earlier try had {earlier}", None
    tallies = [(old_kinds[new.name], new) for new in evidence.target.kinds if new.name in old_kinds]
    for old, new in (*tallies, (evidence.stable.clients, evidence.target.clients)):
        if not 0 < new.pairs <= old.pairs:
            continue  # The old build's figures for this kind were dropped for a time.
        for name, difference in DIFFERENCES.items():
            if not (stage.same_model or difference.is_of_any_model):
                continue
            # The old build's pairs include those of an earlier try.
            ours, theirs = getattr(new, name), round(getattr(old, name) * new.pairs / old.pairs)
            if ours - theirs <= max(difference.tolerated, stage.thresholds.max_error_rate) * new.pairs:
                continue
            found = _described(new, difference, ours, theirs)
            if Share(ours, ours + theirs).surely_above(MORE_OFTEN):
                node = only_node(evidence) if difference.is_slowness else None
                yield _result(name, old, new, evidence, stage), found, node
            elif stage.mode.is_timed and ours >= _FEWEST * (1 + theirs):
                yield Result.RUNNING if may_wait else Result.WARN, f"{found}: too few to tell", None


def is_lateness_allowed(evidence: Evidence, stage: Stage) -> bool:
    limits = stage.thresholds
    on_other_gpus = evidence.spans_gpu_models and limits.latency_across_gpu_models == "Warn"
    return on_other_gpus or not stage.same_model or 1 + limits.max_latency_increase >= FAR_LATER


def _result(name: str, old: Tally, new: Tally, evidence: Evidence, stage: Stage) -> Result:
    difference = DIFFERENCES[name]
    if difference.is_slowness and is_lateness_allowed(evidence, stage):
        return Result.WARN
    count = getattr(new, name)
    may_be_cure = difference.opposite and 2 * getattr(old, difference.opposite) >= count
    has_cause = not (stage.same_weights or difference.is_slowness)
    if may_be_cure or has_cause or count <= difference.fails_over * new.pairs:
        return Result.INCONCLUSIVE
    return Result.FAIL


def _described(new: Tally, difference: ReplyDifference, ours: int, theirs: int) -> str:
    requests = f"{ours} of {new.pairs} requests" + (f" to {new.name}" if new.name else "")
    return f"in {requests} only the new build {difference.words}, and in {theirs} only the old one"
