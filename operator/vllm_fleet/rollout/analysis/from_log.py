"""What a request log says about a build: which requests it failed, and whether by its own fault."""

import math
from collections import defaultdict
from functools import cached_property
from http import HTTPStatus

from vllm_fleet.api.evidence import Side, Tally
from vllm_fleet.rollout.analysis import pairs, timing, unpaired
from vllm_fleet.rollout.analysis.activity import ANY_KIND, Activity
from vllm_fleet.rollout.analysis.callers import Callers
from vllm_fleet.rollout.analysis.request_log import (
    OTHER_ROUTES,
    SERVER_FAULTS,
    NotCopied,
    Page,
    Reply,
    ReplyOutcome,
    Request,
    Source,
)
from vllm_fleet.rollout.analysis.stage import AnalysisMode
from vllm_fleet.rollout.analysis.waits import Waits

_WHAT = {
    ReplyOutcome.CUT: "were cut",
    ReplyOutcome.EMPTY: "were empty",
    ReplyOutcome.ABANDONED: "went unanswered",
    ReplyOutcome.CRASHED: "were lost in a crash",
}
_SHORTEST_HANG = 0.9  # Seconds. A client that leaves sooner was not waiting for an answer.
_COPY_SECONDS = 3  # By then the old build has refused a copy of a failure, if it is going to.
_LONG_QUEUE = 4
_FEWEST_WAITS = 20
_SELDOM = 0.01
_UNCOPYABLE = (NotCopied.TOO_LARGE, NotCopied.SIDE_EFFECTS)


class LogReader:
    """Reads one page, by what is known of the old build."""

    def __init__(
        self, page: Page, stable: Side, waits: Waits, *, mode: AnalysisMode | None, since: float | None
    ) -> None:
        """A pod's history has no `mode`."""
        self._page, self._stable, self._waits, self._mode = page, stable, waits, mode
        self._since = since or 0
        self._kinds = {tally.name: tally for tally in stable.kinds}

    def read_old(self, after: int | None, activity: Activity, copies: Activity | None) -> None:
        """`after` is None for the pod's history. What a new pod made of copies goes to `copies`."""
        for request, kind in self._requests(after, activity):
            if request.source is Source.COPY:
                continue
            self._time(request, activity)
            if request.source is Source.OPERATOR:
                continue
            fault = self._fault(request)
            if copies and request.not_copied:
                copies.not_copied[request.not_copied] += 1
                activity.kinds[kind]["uncopied"] += request.not_copied in _UNCOPYABLE and not fault
            elif copies and request.reply.outcome is ReplyOutcome.UNAUTHORIZED:
                copies.not_copied[ReplyOutcome.UNAUTHORIZED] += 1
            if copies and request.other:
                copies.copies += 1
                new_fault = _fault_beside(request.other, request.reply)
                if fault and request.other.outcome is not ReplyOutcome.OK:
                    activity.kinds[kind]["shared"] += fault == "failed"
                    fault = new_fault = "excused"
                _count(copies, kind, request.other, new_fault)
                if request.reply.outcome is request.other.outcome is ReplyOutcome.OK:
                    activity.kinds[kind].update(pairs.counts(request.reply, request.other))
                    copies.kinds[kind].update(pairs.counts(request.other, request.reply))
            _count(activity, kind, request.reply, fault)
            self._count_unpaired(request, kind, activity, is_new=False)
        self._count_other_routes(after, activity, is_new=False)
        self._waits.watch_open(activity)

    def read_new(self, after: int, activity: Activity, callers: Callers, warm: Activity | None) -> None:
        """After the promotion, what the old build made of copies of failures goes to `warm`."""
        shared = self._failures_of_both
        requests = self._requests(after, activity)
        for request, kind in requests:
            if request.source is Source.CLIENT and request.reply.outcome is ReplyOutcome.OK:
                callers.serve(request.client, kind)
        for request, kind in requests:
            reply = request.reply
            self._time(request, activity)
            activity.crashed += (
                reply.outcome is ReplyOutcome.CRASHED and request.source is not Source.OPERATOR
            )
            if request.source is not Source.CLIENT:
                continue  # A copy is counted by its sender, beside the original.
            if reply.outcome is ReplyOutcome.OK:
                fault = None
                if request.other and warm:
                    callers.controls.note(is_served=request.other.outcome not in SERVER_FAULTS)
                    _count(warm, kind, request.other, _fault_of_control(request.other))
            elif self._is_shed(reply):
                fault = "unproven"
            elif request.other and warm and reply.outcome in SERVER_FAULTS:
                # A fault that strikes both builds at random spares most copies, so rates are compared.
                old_fault = None if request.other.outcome is ReplyOutcome.OK else "failed"
                is_bad_request = callers.controls.excuses(old_fails=bool(old_fault))
                if is_bad_request or (old_fault and callers.fails_alone(request.client)):
                    old_fault = fault = "excused"
                else:
                    fault = "failed"
                _count(warm, kind, request.other, old_fault)
            elif request.other:
                fault = _fault_beside(reply, request.other)
            elif (request.kind, request.client, reply.outcome) in shared or (
                request.not_copied is NotCopied.BUSY and callers.controls.was_last_excused
            ):
                fault = "excused"
            else:
                fault = self._fault_alone(request, callers)
            _count(activity, kind, reply, fault)
            self._count_unpaired(request, kind, activity, is_new=True)
        self._count_other_routes(after, activity, is_new=True)
        self._waits.watch_open(activity)

    def read_beside_metrics(self, after: int, activity: Activity) -> None:
        """What clients got from a new pod, in the terms of the old build's metrics, which tell no wait."""
        old = self._stable.clients
        for request, _ in self._requests(after, activity):
            if request.source is not Source.CLIENT:
                continue
            reply, fault = request.reply, self._fault(request)
            if reply.outcome is ReplyOutcome.EMPTY:
                fault = "empty"
            elif reply.outcome is ReplyOutcome.UNAUTHORIZED:
                fault = "rejected"
            elif reply.outcome is ReplyOutcome.ABANDONED and fault == "failed":
                is_hang = (
                    reply.silent > self._waits.stall_limit / 4 and old.timed_out <= _SELDOM * old.requests
                )
                fault = "failed" if is_hang else "timed_out"
            activity.crashed += reply.outcome is ReplyOutcome.CRASHED
            _count(activity, ANY_KIND, reply, fault)
        activity.hung = sum(
            each.source is Source.CLIENT
            and each.reply.outcome is ReplyOutcome.OPEN
            and "stream" in each.features
            and each.reply.silent > self._waits.stall_limit
            and not self._waits.was_queued(each)
            for each in self._page.open
        )

    def _requests(self, after: int | None, activity: Activity) -> list[tuple[Request, str]]:
        """Before a gap only failures are left, which would make every kind of request look broken."""
        requests = [request for request in self._page.requests if request.number > (after or 0)]
        whole = len(requests) - 1
        while whole > 0 and requests[whole - 1].number + 1 == requests[whole].number:
            whole -= 1
        if after is None:
            requests, whole = requests[max(0, whole) :], 0
        elif requests and (missing := requests[-1].number - after - len(requests)):
            activity.kinds[ANY_KIND]["requests"] += missing
        return [
            (each, each.kind if index >= whole else ANY_KIND)
            for index, each in enumerate(requests)
            if each.is_inference and each.started_at >= self._since
        ]

    def _fault(self, request: Request) -> str | None:
        """The field of a `Tally` that counts it, `excused`, or None if the client was served."""
        reply = request.reply
        if reply.outcome is ReplyOutcome.OK:
            return None
        if reply.outcome in SERVER_FAULTS:
            return "failed"
        if reply.outcome is not ReplyOutcome.ABANDONED:
            return "rejected" if reply.outcome is ReplyOutcome.REJECTED else "unauthorized"
        like, streams = self._kinds.get(request.kind, self._stable.clients), "stream" in request.features
        usual_wait = like.waited_seconds / max(1, like.requests)
        if reply.silent < max(_SHORTEST_HANG, (4 if streams else 2) * usual_wait):
            return None if reply.text_bytes else "excused"
        if self._waits.was_queued(request):
            return "excused"
        if streams:
            return "failed"
        # Without a stream a hang looks like a long answer, and those take longer on a crowded pod.
        is_crowded = reply.open_at_start > max(8, self._stable.largest_batch / 2)
        is_working = self._waits.served.last > request.started_at - reply.silent
        return "excused" if is_crowded and is_working else "timed_out"

    def _fault_alone(self, request: Request, callers: Callers) -> str | None:
        """Of a request to a new pod that the old build was not sent."""
        fault, like = self._fault(request), self._kinds.get(request.kind)
        known, is_promoted = (
            like if like and like.waited_seconds else None,
            self._mode is AnalysisMode.PROMOTED,
        )
        if is_promoted and fault in ("failed", "rejected", "timed_out"):
            if self._needs_old_build(request, fault, callers):
                return "unproven"
            if fault == "timed_out" and known and _is_hang(request.reply, known):
                fault = "failed"
        if fault in ("rejected", "timed_out"):
            # For what the old build has never served, such as an unknown model, any other client will do.
            is_at_fault = callers.is_at_fault(request.client, known.name if known else ANY_KIND)
            # Those that were copied speak for those that were not.
            if is_at_fault or request.not_copied is NotCopied.BUSY:
                return "disputed" if known and fault == "rejected" else "excused"
        if is_promoted and fault in ("failed", "timed_out"):
            is_new_kind = not known and callers.has_served(
                name for name, tally in self._kinds.items() if tally.waited_seconds
            )
            return "unproven" if is_new_kind or callers.fails_alone(request.client) else fault
        # The shadow step has shown that some requests of this kind fail on any build.
        if fault == "failed" and like and like.shared > 1 and callers.fails_alone(request.client):
            return "excused"
        return fault

    def _needs_old_build(self, request: Request, fault: str, callers: Callers) -> bool:
        """Whether the world may have changed since the old build served such requests."""
        if fault == "timed_out":  # The client may ask for more than it did.
            return not self._waits.neglected
        if request.not_copied is NotCopied.BUSY:
            return self._awaits_first_copies
        # These rest on something outside the pod, such as the host of a picture.
        is_served_otherwise = callers.has_served(name for name in self._kinds if "uncopyable" not in name)
        return "uncopyable" in request.features and (fault == "rejected" or is_served_otherwise)

    @cached_property
    def _awaits_first_copies(self) -> bool:
        page = self._page
        copied = [each for each in page.open if each.reply.outcome is not ReplyOutcome.OPEN]
        first = min((each.started_at + each.reply.seconds for each in copied), default=-math.inf)
        return page.now - first < _COPY_SECONDS and not any(each.other for each in page.requests)

    def _count_unpaired(self, request: Request, kind: str, activity: Activity, *, is_new: bool) -> None:
        if self._mode is AnalysisMode.ANALYZE and request.reply.outcome is ReplyOutcome.OK:
            activity.kinds[kind].update(unpaired.counts(request.reply, is_new=is_new))

    def _count_other_routes(self, after: int | None, activity: Activity, *, is_new: bool) -> None:
        """Such as /tokenize. The log does not tell these routes apart, so only a server's error counts."""
        old = self._kinds.get(OTHER_ROUTES)
        if after is None or (is_new and not (old and old.requests > old.failed)):
            return
        requests = [each for each in self._page.requests if each.number > after]
        if requests and requests[-1].number - after > len(requests):
            return  # Only the failures of a gap are left.
        for each in requests:
            is_judged = each.source is Source.CLIENT and each.started_at >= self._since
            if (
                is_judged
                and not each.is_inference
                and each.reply.outcome in (ReplyOutcome.OK, ReplyOutcome.ERROR)
            ):
                fault = "unproven" if self._mode is AnalysisMode.PROMOTED else "failed"
                _count(
                    activity,
                    OTHER_ROUTES,
                    each.reply,
                    fault if each.reply.outcome is ReplyOutcome.ERROR else None,
                )

    def _is_shed(self, reply: Reply) -> bool:
        """By vLLM's limit on its queue. The old pods are idle, so they accept any copy."""
        is_full = max(reply.waiting_at_start, reply.open_at_start - self._stable.largest_batch) >= 2
        return (
            self._mode is AnalysisMode.PROMOTED and reply.status == HTTPStatus.SERVICE_UNAVAILABLE and is_full
        )

    @cached_property
    def _failures_of_both(self) -> set[tuple[str, str, ReplyOutcome]]:
        by_old_outcome: defaultdict[bool, set[tuple[str, str, ReplyOutcome]]] = defaultdict(set)
        for each in self._page.requests:
            if each.other and each.reply.outcome is not ReplyOutcome.OK:
                by_old_outcome[each.other.outcome is ReplyOutcome.OK].add(
                    (each.kind, each.client, each.reply.outcome)
                )
        return by_old_outcome[False] - by_old_outcome[True]

    def _time(self, request: Request, activity: Activity) -> None:
        if request.source is not Source.OPERATOR or self._mode is AnalysisMode.ANALYZE:
            timing.add_request(
                request, activity, self._stable.largest_batch, is_promoted=self._mode is AnalysisMode.PROMOTED
            )


def _is_hang(reply: Reply, old: Tally) -> bool:
    """Whether a client gave up long after the old build would have answered."""
    is_known = old.requests >= _FEWEST_WAITS and old.timed_out <= _SELDOM * old.requests
    return is_known and reply.silent > 2 * old.longest_wait_seconds and reply.waiting_at_start < _LONG_QUEUE


def _fault_beside(new: Reply, old: Reply) -> str | None:
    """Of a request that both builds were sent."""
    if new.outcome is ReplyOutcome.OK:
        return None
    gave_up = new.outcome is ReplyOutcome.ABANDONED
    is_slow = gave_up and new.silent < max(new.seconds / 2, 2 * old.seconds, _SHORTEST_HANG)
    is_queued = gave_up and min(old.waiting_at_start, new.waiting_at_start) >= _LONG_QUEUE
    return "failed" if old.outcome is ReplyOutcome.OK and not (is_slow or is_queued) else "excused"


def _fault_of_control(old: Reply) -> str | None:
    """Of a request that the new build served."""
    return "failed" if old.outcome in SERVER_FAULTS else None if old.outcome is ReplyOutcome.OK else "excused"


def _what(reply: Reply) -> str:
    if 400 <= reply.status < 600:
        return f"got HTTP {reply.status}"
    return _WHAT.get(reply.outcome, "got an error event")


def _count(activity: Activity, kind: str, reply: Reply, fault: str | None) -> None:
    if fault == "excused":
        return
    counts = activity.kinds[kind]
    if fault in ("disputed", "unproven"):
        counts[fault] += 1
        return
    counts["requests"] += 1
    if fault:
        counts[fault] += 1
        activity.failures[_what(reply)] += fault != "unauthorized"
        activity.errors += fault == "failed" and reply.outcome is not ReplyOutcome.REJECTED
    elif reply.outcome is ReplyOutcome.OK:
        if reply.chunks and not reply.tokens_are_exact:
            counts.update(chunks=reply.chunks, chunk_bytes=reply.text_bytes)
        activity.waits[kind].append(reply.first_token or reply.seconds)
