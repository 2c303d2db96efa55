"""Replies that take several times as long as usual. A few are lost in a mean of logarithms.

Every allowance errs towards the build: the old pace includes its queues and its load, and ours are added.
"""

from vllm_fleet.api.evidence import Tally
from vllm_fleet.rollout.analysis.pairs import FAR_LATER
from vllm_fleet.rollout.analysis.request_log import Reply, ReplyOutcome, Request
from vllm_fleet.rollout.analysis.samples import BATCH_A_STEP, BYTES_A_STEP

_FEWEST_REPLIES = 20
_SLACK_SECONDS = 3
_CONTEXT_A_STEP = 50_000  # Bytes. At worst, so long a prompt doubles the time for each token.
_UNLIKE = {"remote", "many"}


def pace_counts(request: Request) -> dict[str, float]:
    """What an old pod's request adds to the tally of its kind."""
    reply = request.reply
    is_good = request.is_inference and reply.outcome is ReplyOutcome.OK
    return {"reply_seconds": reply.seconds, "reply_steps": _steps(reply)} if is_good else {}


def is_late(request: Request, old: Tally, old_largest_load: int) -> bool | None:
    """None if the old build's replies say nothing about this one."""
    reply = request.reply
    is_usual = not (
        reply.is_first_use or reply.open_at_start > old_largest_load or _UNLIKE & {*request.features}
    )
    if (
        reply.outcome is not ReplyOutcome.OK
        or not is_usual
        or min(old.served, old.reply_steps) < _FEWEST_REPLIES
    ):
        return None
    steps = _steps(reply) + (request.size + reply.prefilled_bytes) / BYTES_A_STEP
    load = 1 + reply.batch / BATCH_A_STEP + request.size / _CONTEXT_A_STEP
    usual = old.reply_seconds / old.reply_steps * steps * load
    return reply.seconds - reply.queued > FAR_LATER * usual + _SLACK_SECONDS


def _steps(reply: Reply) -> int:
    return 1 + max(reply.tokens, reply.chunks)
