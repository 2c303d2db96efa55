"""Whether a request that gets nothing stands in a queue or hangs, by what its pod served meanwhile."""

import math
from functools import cached_property
from typing import NamedTuple

from vllm_fleet.api.evidence import Side
from vllm_fleet.rollout.analysis import samples
from vllm_fleet.rollout.analysis.activity import Activity
from vllm_fleet.rollout.analysis.request_log import Outcome, Page, Request, Source


class Served(NamedTuple):
    """When a client's request that got content began, got the first, and got the last."""

    began: float = -math.inf
    first: float = -math.inf
    last: float = -math.inf


class Waits:
    def __init__(self, page: Page, stable: Side, stall_limit: float, served: Served) -> None:
        """`served` sums up the earlier pages."""
        self._page, self._stable, self._stall_limit, self._served_before = page, stable, stall_limit, served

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
            and ((reply := each.reply).outcome is Outcome.OK or reply.first_token is not None)
            for silent in [0 if reply.outcome is Outcome.OK else reply.silent]
        ]

    @cached_property
    def served(self) -> Served:
        """The latest to begin, with the last content of any."""
        return max(self._good)._replace(last=max(each.last for each in self._good))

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
                if each.reply.outcome is Outcome.OPEN
                and each.is_inference
                and (each.source is Source.OPERATOR) == ours
            ]
            if not ours:
                activity.under_way.update(each.kind for each in held if each.reply.silent < self._stall_limit)
            late = [each for each in held if each.reply.silent > self._longest_silence(each)]
            if not late:
                continue
            if not ours:
                hung = [each for each in late if each.reply.silent > self._stall_limit]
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
        if reply.outcome is Outcome.OK:
            return max(0, self._page.now - request.started_at - reply.seconds)
        return reply.silent if reply.outcome is Outcome.OPEN and reply.text_bytes else float("inf")

    def _longest_silence(self, request: Request) -> float:
        if request.source is Source.OPERATOR:
            return 0
        like = next((each for each in self._stable.kinds if each.name == request.kind), self._stable.clients)
        return 2 * like.longest_wait_seconds
