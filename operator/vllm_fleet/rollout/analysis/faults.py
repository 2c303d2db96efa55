"""Whose fault a failed request is: the build's, its client's, or nobody's that can be shown."""

import math
from collections import defaultdict
from enum import StrEnum
from functools import cached_property
from http import HTTPStatus

from vllm_fleet.api.evidence import Side, Tally
from vllm_fleet.rollout.analysis.activity import ANY_KIND
from vllm_fleet.rollout.analysis.callers import Callers
from vllm_fleet.rollout.analysis.request_log import (
    SERVER_FAULTS,
    NotCopied,
    Page,
    Reply,
    ReplyOutcome,
    Request,
)
from vllm_fleet.rollout.analysis.waits import Waits

_SHORTEST_HANG = 0.9  # Seconds. A client that leaves sooner was not waiting for an answer.
_COPY_SECONDS = 3  # By then the old build has refused a copy of a failure, if it is going to.
_LONG_QUEUE = 4
_FEWEST_WAITS = 20
_SELDOM = 0.01


class Fault(StrEnum):
    """The field of a `Tally` that counts a request. A client that was served has None."""

    FAILED = "failed"
    REJECTED = "rejected"
    TIMED_OUT = "timed_out"
    UNAUTHORIZED = "unauthorized"
    EMPTY = "empty"
    DISPUTED = "disputed"
    UNPROVEN = "unproven"
    EXCUSED = "excused"
    """No field counts it."""


class Faults:
    """Of the requests on one page, by what is known of the old build."""

    def __init__(self, page: Page, stable: Side, waits: Waits, *, is_promoted: bool) -> None:
        self._page, self._stable, self._waits, self._is_promoted = page, stable, waits, is_promoted
        self._kinds = {tally.name: tally for tally in stable.kinds}

    def served_by_old_build(self, kind: str) -> Tally | None:
        like = self._kinds.get(kind)
        return like if like and like.served else None

    def by_outcome(self, request: Request) -> Fault | None:
        reply = request.reply
        if reply.outcome is ReplyOutcome.OK:
            return None
        if reply.outcome in SERVER_FAULTS:
            return Fault.FAILED
        if reply.outcome is not ReplyOutcome.ABANDONED:
            return Fault.REJECTED if reply.outcome is ReplyOutcome.REJECTED else Fault.UNAUTHORIZED
        like, streams = self._kinds.get(request.kind, self._stable.clients), "stream" in request.features
        usual_wait = like.waited_seconds / max(1, like.requests)
        if reply.silent < max(_SHORTEST_HANG, (4 if streams else 2) * usual_wait):
            return None if reply.text_bytes else Fault.EXCUSED
        if self._waits.was_queued(request):
            return Fault.EXCUSED
        if streams:
            return Fault.FAILED
        # Without a stream a hang looks like a long answer, and those take longer on a crowded pod.
        is_crowded = reply.open_at_start > max(8, self._stable.largest_batch / 2)
        is_working = self._waits.served.last > request.started_at - reply.silent
        return Fault.EXCUSED if is_crowded and is_working else Fault.TIMED_OUT

    def beside_metrics(self, request: Request) -> Fault | None:
        """In the terms of the old build's metrics, which tell no wait."""
        reply, fault, old = request.reply, self.by_outcome(request), self._stable.clients
        if reply.outcome is ReplyOutcome.EMPTY:
            return Fault.EMPTY
        if reply.outcome is ReplyOutcome.UNAUTHORIZED:
            return Fault.REJECTED
        if reply.outcome is ReplyOutcome.ABANDONED and fault is Fault.FAILED:
            is_hang = reply.silent > self._waits.stall_limit / 4 and old.timed_out <= _SELDOM * old.requests
            return Fault.FAILED if is_hang else Fault.TIMED_OUT
        return fault

    def of_new_pod(self, request: Request, callers: Callers) -> tuple[Fault | None, Fault | None]:
        """The new build's, and then the old build's on its copy, which is excused if there is none."""
        reply, old = request.reply, request.other
        if reply.outcome is ReplyOutcome.OK:
            if old is None or request.is_sample or not self._is_promoted:
                return None, Fault.EXCUSED
            callers.controls.note(is_served=old.outcome not in SERVER_FAULTS)
            return None, _of_control(old)
        if self._is_promoted and self._is_shed(reply):
            return Fault.UNPROVEN, Fault.EXCUSED
        if "remote" in request.features:
            return self._of_remote(request, callers), Fault.EXCUSED
        if old and self._is_promoted and reply.outcome in SERVER_FAULTS:
            # A fault that strikes both builds at random spares most copies, so rates are compared.
            old_fails = old.outcome is not ReplyOutcome.OK
            is_bad_request = callers.controls.excuses(old_fails=old_fails)
            if is_bad_request or (old_fails and callers.fails_alone(request.client)):
                return Fault.EXCUSED, Fault.EXCUSED
            return Fault.FAILED, Fault.FAILED if old_fails else None
        if old:
            return beside(reply, old), Fault.EXCUSED
        is_like_a_copied_one = (request.kind, request.client, reply.outcome) in self._failures_of_both or (
            request.not_copied is NotCopied.BUSY and callers.controls.was_last_excused
        )
        return Fault.EXCUSED if is_like_a_copied_one else self._alone(request, callers), Fault.EXCUSED

    def _of_remote(self, request: Request, callers: Callers) -> Fault | None:
        was_tried = request.other or request.not_copied is NotCopied.BUSY
        if not (self._is_promoted and was_tried):
            return self._alone(request, callers)
        old_fails = request.other is not None and request.other.outcome is not ReplyOutcome.OK
        if request.other and request.fails_again is not None:
            callers.remote.note(old_fails=old_fails, new_fails=request.fails_again)
        if old_fails:
            return Fault.EXCUSED
        return Fault.FAILED if callers.remote.blames_the_build else Fault.UNPROVEN

    def _alone(self, request: Request, callers: Callers) -> Fault | None:
        """Of a request to a new pod, with no copy to go by."""
        fault, known = self.by_outcome(request), self.served_by_old_build(request.kind)
        if self._is_promoted and fault in (Fault.FAILED, Fault.REJECTED, Fault.TIMED_OUT):
            if self._needs_old_build(request, fault, callers):
                return Fault.UNPROVEN
            if fault is Fault.TIMED_OUT and known and _is_hang(request.reply, known):
                fault = Fault.FAILED
        if fault in (Fault.REJECTED, Fault.TIMED_OUT):
            # For what the old build has never served, such as an unknown model, any other client will do.
            is_at_fault = callers.is_at_fault(request.client, known.name if known else ANY_KIND)
            # Those that were copied speak for those that were not.
            if is_at_fault or (request.not_copied is NotCopied.BUSY and "remote" not in request.features):
                return Fault.DISPUTED if known and fault is Fault.REJECTED else Fault.EXCUSED
        if self._is_promoted and fault in (Fault.FAILED, Fault.TIMED_OUT):
            is_new_kind = not known and callers.has_served(filter(self.served_by_old_build, self._kinds))
            # With no old pod to ask, a server's error may be what one client's requests get from any build.
            is_unasked = request.reply.outcome in SERVER_FAULTS and not request.not_copied
            is_one_clients = callers.fails_alone(request.client) or (
                is_unasked and callers.stands_out(request.client, fault)
            )
            return Fault.UNPROVEN if is_new_kind or is_one_clients else fault
        # The shadow step has shown that some requests of this kind fail on any build.
        like = self._kinds.get(request.kind)
        if fault is Fault.FAILED and like and like.shared > 1 and callers.fails_alone(request.client):
            return Fault.EXCUSED
        return fault

    def _needs_old_build(self, request: Request, fault: Fault, callers: Callers) -> bool:
        """Whether the world may have changed since the old build served such requests."""
        if fault is Fault.TIMED_OUT:  # The client may ask for more than it did.
            return not self._waits.neglected
        if request.not_copied is NotCopied.BUSY:
            return self._awaits_first_copies
        if fault is Fault.REJECTED:
            return "remote" in request.features or "uncopyable" in request.features
        return "remote" in request.features and callers.has_served(
            name for name in self._kinds if "remote" not in name.split()
        )

    def _is_shed(self, reply: Reply) -> bool:
        """For lack of room. The old pods are idle, so they accept any copy."""
        if reply.is_shed:
            return max(reply.waiting_at_start, reply.open_at_start - self._stable.largest_batch) >= 2
        is_unavailable = reply.status == HTTPStatus.SERVICE_UNAVAILABLE
        return is_unavailable and reply.open_at_start > self._stable.largest_load

    @cached_property
    def _awaits_first_copies(self) -> bool:
        page = self._page
        copied = [each for each in page.open if each.reply.outcome is not ReplyOutcome.OPEN]
        ends = (each.started_at + each.reply.seconds for each in copied if not each.is_sample)
        is_recent = page.now - min(ends, default=-math.inf) < _COPY_SECONDS
        return is_recent and not any(each.other and not each.is_sample for each in page.requests)

    @cached_property
    def _failures_of_both(self) -> set[tuple[str, str, ReplyOutcome]]:
        by_old_outcome: defaultdict[bool, set[tuple[str, str, ReplyOutcome]]] = defaultdict(set)
        for each in self._page.requests:
            if each.other and each.reply.outcome is not ReplyOutcome.OK:
                by_old_outcome[each.other.outcome is ReplyOutcome.OK].add(
                    (each.kind, each.client, each.reply.outcome)
                )
        return by_old_outcome[False] - by_old_outcome[True]


def beside(new: Reply, old: Reply) -> Fault | None:
    """Of a request that both builds were sent."""
    if new.outcome is ReplyOutcome.OK:
        return None
    gave_up = new.outcome is ReplyOutcome.ABANDONED
    is_slow = gave_up and new.silent < max(new.seconds / 2, 2 * old.seconds, _SHORTEST_HANG)
    is_queued = gave_up and min(old.waiting_at_start, new.waiting_at_start) >= _LONG_QUEUE
    return Fault.FAILED if old.outcome is ReplyOutcome.OK and not (is_slow or is_queued) else Fault.EXCUSED


def _of_control(old: Reply) -> Fault | None:
    """Of a request that the new build served."""
    if old.outcome in SERVER_FAULTS:
        return Fault.FAILED
    return None if old.outcome is ReplyOutcome.OK else Fault.EXCUSED


def _is_hang(reply: Reply, old: Tally) -> bool:
    """Whether a client gave up long after the old build would have answered."""
    is_known = old.requests >= _FEWEST_WAITS and old.timed_out <= _SELDOM * old.requests
    return is_known and reply.silent > 2 * old.longest_wait_seconds and reply.waiting_at_start < _LONG_QUEUE
