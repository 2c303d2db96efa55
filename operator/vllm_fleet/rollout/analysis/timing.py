"""Adds a logged request to its step's counts and latencies."""

import math

from vllm_fleet.rollout.analysis import samples
from vllm_fleet.rollout.analysis.activity import ANY_KIND, Activity
from vllm_fleet.rollout.analysis.request_log import SERVER_FAULTS, ReplyOutcome, Request, Source

_FEWEST_TOKENS = 4
_LONG_PROMPT = 4000  # Bytes.
_FIRST_USE = " at first use"
# A token takes longer after a longer context, so each doubling of the prompt is timed apart.
_LENGTHS = ("", *(f" with a long prompt of over {_LONG_PROMPT * 2**power // 1000} kB" for power in range(9)))
VARIANTS = (*_LENGTHS, _FIRST_USE)
"""What may follow the name of a kind, for requests that are timed apart."""


def add_request(request: Request, activity: Activity, old_largest_batch: float, *, is_promoted: bool) -> None:
    reply, ours = request.reply, request.source is Source.OPERATOR
    is_good = reply.outcome is ReplyOutcome.OK
    if request.source is not Source.COPY and (is_good or reply.outcome in SERVER_FAULTS or not ours):
        activity.requests["refused" if reply.status >= 500 else "answered"] += 1
        activity.requests["finished"] += is_good
        activity.requests["broken"] += reply.outcome in SERVER_FAULTS
        activity.requests["synthetic"] += ours
        activity.requests["synthetic_failed"] += ours and not is_good
        activity.errors += ours and not is_good
    if not is_good:
        return
    others, waiting, fresh = reply.open_at_start, reply.waiting_at_start, reply.fresh_bytes
    activity.largest_load = max(activity.largest_load, others)
    # No old pod shows any more whether what these rest on, such as the host of a picture, has slowed down.
    rests_on_more = is_promoted and "remote" in request.features
    is_wait_judged = not (rests_on_more or samples.is_overload(waiting, others, old_largest_batch))
    kind, taken = ANY_KIND if ours else request.kind + _FIRST_USE * reply.is_first_use, activity.samples
    if reply.first_token is None:
        if is_wait_judged:
            sample = samples.end_to_end(reply.seconds, reply.tokens, reply.batch, fresh, ours=ours)
            taken["end_to_end"].append(sample.of_kind(kind))
        return
    activity.largest_batch = max(activity.largest_batch, reply.batch)
    activity.first_tokens.append(reply.first_token)
    if is_wait_judged:
        load = others + reply.recent_bytes / samples.BYTES_A_STEP  # Their prefill comes first.
        sample = samples.first_token(reply.first_token, load, waiting, fresh, ours=ours)
        taken["first_token"].append(sample.of_kind(kind))
    if reply.tokens >= _FEWEST_TOKENS:
        seconds = reply.seconds - reply.first_token
        sample = samples.inter_token(seconds, reply.tokens - 1, reply.batch, reply.prefilled_bytes, ours=ours)
        is_estimate = reply.chunks and not reply.tokens_are_exact
        size = reply.text_bytes / reply.chunks if is_estimate else samples.BYTES_A_TOKEN
        activity.token_sizes.append(math.log(max(size, 1.01)))
        length = min((request.size // _LONG_PROMPT).bit_length(), len(_LENGTHS) - 1)
        kind = ANY_KIND if ours else request.kind + _LENGTHS[length]
        taken["inter_token"].append(sample.of_kind(kind))
