"""What a pod's metrics say about a build, where there is no request log."""

import math

from vllm_fleet.api.evidence import Requests
from vllm_fleet.rollout.analysis import samples
from vllm_fleet.rollout.analysis.activity import ANY_KIND, Activity, Scrape
from vllm_fleet.rollout.analysis.matching import Sample
from vllm_fleet.rollout.analysis.readings import Counters, Interval

SYNTHETIC_TOKENS = 8  # So few hardly move a mean over clients' tokens, and cost the old pods next to nothing.
ENDINGS = 7
"""How many of the first `Counters` say how requests ended."""


def failures(requests: Requests) -> tuple[int, int]:
    """The replies, and how many of them were errors."""
    # A generation that breaks is a 5xx too, unless it was streamed. Streams that did not end well tell which.
    broken_streams = min(requests.broken, max(0, requests.answered - requests.finished))
    replies = (requests.answered + requests.refused) or (requests.finished + requests.broken)
    return replies, min(replies, max(requests.refused + broken_streams, requests.broken))


def count_endings(done: Counters, scrape: Scrape, activity: Activity, *, is_new: bool) -> None:
    requests = Requests(
        answered=round(done.answered),
        refused=round(done.refused),
        finished=round(done.finished),
        broken=round(done.broken),
        synthetic=scrape.synthetic,
        synthetic_failed=scrape.synthetic_failed,
    )
    activity.requests.update(dict(requests))
    replies, activity.errors = failures(requests)
    clients = max(0, replies - scrape.synthetic)
    failed = min(clients, max(0, activity.errors - scrape.synthetic_failed))
    # vLLM counts a reply whose client left as a 2xx, and gives it no finish reason.
    unfinished = min(clients - failed, max(0, requests.answered - requests.finished - requests.broken))
    # In a queue any build's clients give up. The old build's count all the same, to be safe.
    queues = activity.interval is None or activity.interval.waiting > 0
    # Where more was allowed, a lone token is the one that ends the reply.
    empty = max(0, round(done.allowed_several - done.made_several - done.broken))
    timed_out = 0 if queues and is_new else unfinished
    activity.kinds[ANY_KIND].update(
        requests=clients + round(done.rejected),
        failed=failed,
        rejected=round(done.rejected),
        timed_out=timed_out,
        unqueued=0 if queues else clients,
        unfinished=0 if queues else unfinished,
        empty=min(empty, clients - failed - timed_out),
    )


def is_stalled(interval: Interval, synthetic: int) -> bool:
    """Whether it made no token, or held more requests than ours and made none but those of ours."""
    done = interval.done
    if not (tokens := done.first_tokens + done.later_tokens + done.finished):
        return True
    ours_at_once = math.ceil(2 * done.ended_seconds / interval.seconds)
    return (
        interval.held > ours_at_once
        and done.finished <= synthetic
        and tokens <= (SYNTHETIC_TOKENS + 1) * synthetic
    )


def take_samples(interval: Interval, old_largest_batch: float, activity: Activity) -> None:
    done = interval.done
    # By Little's law, the time that requests spend in a state tells how many are in it.
    batch = (done.later_token_seconds or done.first_token_seconds or done.ended_seconds) / interval.seconds
    waiting = int(max(interval.waiting, done.first_token_seconds / interval.seconds))
    fresh = _fresh_bytes(done)
    activity.largest_batch = batch
    if done.first_tokens >= 1 and not samples.is_overload(waiting, batch + waiting, old_largest_batch):
        seconds, each = done.first_token_seconds / done.first_tokens, fresh / done.first_tokens
        activity.samples["first_token"].append(
            samples.first_token(seconds, batch + waiting, waiting, each, ours=False)
        )
    if sample := _inter_token(interval):
        activity.samples["inter_token"].append(sample)
    if done.ended >= 1:
        seconds, tokens, each = (
            total / done.ended for total in (done.ended_seconds, done.ended_tokens, fresh)
        )
        activity.samples["end_to_end"].append(samples.end_to_end(seconds, tokens, batch, each, ours=False))


def token_pace(interval: Interval) -> float | None:
    """The seconds for a token, less what the batch and others' prompts explain."""
    sample = _inter_token(interval)
    return math.exp(sample.seconds - sample.load - sample.work) if sample else None


def _inter_token(interval: Interval) -> Sample | None:
    done = interval.done
    if done.later_tokens < 1 or not done.later_token_seconds:
        return None
    batch = done.later_token_seconds / interval.seconds
    met = batch * _fresh_bytes(done)
    return samples.inter_token(done.later_token_seconds, done.later_tokens, batch, met, ours=False)


def _fresh_bytes(done: Counters) -> float:
    """Leaving out cache hits makes a cold cache more work, rather than a slower build."""
    return samples.BYTES_A_TOKEN * max(0, done.prompt_tokens - done.cached_tokens)
