"""Whether a request that gets nothing stands in a queue or hangs, by what its pod served meanwhile."""

import math
from functools import cached_property
from typing import NamedTuple

from vllm_fleet.api.evidence import Side
from vllm_fleet.rollout.analysis import samples
from vllm_fleet.rollout.analysis.activity import Activity
from vllm_fleet.rollout.analysis.from_metrics import token_pace
from vllm_fleet.rollout.analysis.readings import Interval
from vllm_fleet.rollout.analysis.request_log import Page, ReplyOutcome, Request, Source

_LONG_SECONDS = 15  # Longer than between two reads, so that it would have shown as neglected.
_CRAWLING = 3
_IN_THE_ENGINE = 0.9  # Of a request's time, at least. The rest is the API server's.


class Served(NamedTuple):
    """When a client's request that got content began, got the first, and got the last."""

    began: float = -math.inf
    first: float = -math.inf
    last: float = -math.inf


def neglected_requests(page: Page, interval: Interval, old_pace: float) -> int:
    """How many more requests the server held than its engine worked on. All, if that engine crawls.

    Without a stream, nothing else tells a request that hangs from one with a long answer.
    """
    if old_pace and (token_pace(interval) or 0) > _CRAWLING * old_pace:
        return len(page.requests) + len(page.open)
    start, done = page.now - interval.seconds, interval.done
    held = sum(
        max(0, each.started_at + each.reply.seconds - max(start, each.started_at))
        for each in (*page.requests, *page.open)
        if each.is_inference
    )
    worked = (done.first_token_seconds + done.later_token_seconds) or done.ended_seconds
    if worked and interval.waiting:
        return 0  # The time in a queue is counted only when it ends.
    return max(0, round((_IN_THE_ENGINE * held - worked) / interval.seconds))


class Waits:
    def __init__(self, page: Page, stable: Side, stall_limit: float, served: Served, neglected: int) -> None:
        """`served` sums up the earlier pages. `neglected` is from `neglected_requests`."""
        self._page, self._stable, self._served_before = page, stable, served
        self.stall_limit, self.neglected = stall_limit, neglected

    @cached_property
    def _good(self) -> list[Served]:
        return [self._served_before] + [
            Served(
                each.started_at,
                each.started_at + (reply.first_token or reply.seconds),
                each.started_at + reply.seconds - silent,
            )
            for each in (*self._page.requests, *self._page.open)
            if each.source is not Source.OPERATOR
            and each.is_inference
            and ((reply := each.reply).outcome is ReplyOutcome.OK or reply.first_token is not None)
            for silent in [0 if reply.outcome is ReplyOutcome.OK else reply.silent]
        ]

    @cached_property
    def served(self) -> Served:
        """The latest to begin, with the last content of any."""
        is_at_work = not self.neglected and any(_is_long_answer(each) for each in self._page.open)
        last = self._page.now if is_at_work else max(each.last for each in self._good)
        return max(self._good)._replace(last=last)

    def was_queued(self, request: Request) -> bool:
        """While it was silent the pod served earlier requests, and no later one: vLLM goes by arrival."""
        end = request.started_at + request.reply.seconds
        since = end - request.reply.silent
        if any(began > since + 1 and first < end for began, first, _ in self._good):
            return False
        reply = request.reply
        if samples.is_overload(reply.waiting_at_start, reply.open_at_start, self._stable.largest_batch):
            # In a deep queue every client may give up for a while before its turn has come.
            return self.served.last > since - 2 * reply.silent
        return self.served.last > since + reply.silent / 2

    def watch_open(self, activity: Activity) -> None:
        for ours in (False, True):
            held = [
                each
                for each in self._page.open
                if each.reply.outcome is ReplyOutcome.OPEN
                and each.is_inference
                and (each.source is Source.OPERATOR) == ours
            ]
            if not ours:
                activity.under_way.update(each.kind for each in held if each.reply.silent < self.stall_limit)
            late = [each for each in held if each.reply.silent > self._longest_silence(each)]
            unstreamed = [each for each in late if "stream" not in each.features]
            late = [each for each in late if "stream" in each.features] + unstreamed[: self.neglected]
            if not late:
                continue
            if not ours:
                hung = [each for each in late if each.reply.silent > self.stall_limit]
                activity.hung = sum(not self.was_queued(each) for each in hung)
            # A lone request without a stream may just have a very long answer.
            if len(late) >= 3 or any("stream" in each.features for each in late):
                quiet = min(max(each.reply.silent for each in late), self._page.now - self.served.last)
                for each in (*self._page.requests, *held):
                    if each.is_inference and (ours or each.source is not Source.OPERATOR):
                        quiet = min(quiet, self._since_content(each))
                activity.stalled_seconds = max(activity.stalled_seconds, quiet)

    def _since_content(self, request: Request) -> float:
        reply = request.reply
        if reply.outcome is ReplyOutcome.OK:
            return max(0, self._page.now - request.started_at - reply.seconds)
        return reply.silent if reply.outcome is ReplyOutcome.OPEN and reply.text_bytes else float("inf")

    def _longest_silence(self, request: Request) -> float:
        if request.source is Source.OPERATOR:
            return 0
        like = next((each for each in self._stable.kinds if each.name == request.kind), self._stable.clients)
        return 2 * like.longest_wait_seconds


def _is_long_answer(request: Request) -> bool:
    is_unstreamed = request.is_inference and "stream" not in request.features
    return (
        is_unstreamed and request.reply.outcome is ReplyOutcome.OPEN and request.reply.seconds > _LONG_SECONDS
    )
