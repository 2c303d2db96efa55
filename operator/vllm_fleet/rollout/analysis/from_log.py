"""Counts and times the requests on a page of a request log."""

from vllm_fleet.api.evidence import Side
from vllm_fleet.rollout.analysis import faults, late_replies, pairs, timing, unpaired
from vllm_fleet.rollout.analysis.activity import ANY_KIND, Activity
from vllm_fleet.rollout.analysis.callers import Callers
from vllm_fleet.rollout.analysis.faults import Fault, Faults
from vllm_fleet.rollout.analysis.request_log import NotCopied, Page, Reply, ReplyOutcome, Request, Source
from vllm_fleet.rollout.analysis.stage import AnalysisMode
from vllm_fleet.rollout.analysis.waits import Waits

_WHAT = {
    ReplyOutcome.CUT: "were cut",
    ReplyOutcome.EMPTY: "were empty",
    ReplyOutcome.ABANDONED: "went unanswered",
    ReplyOutcome.CRASHED: "were lost in a crash",
}
_UNCOPYABLE = (NotCopied.TOO_LARGE, NotCopied.SIDE_EFFECTS)
_UNDECIDED = (Fault.REJECTED, Fault.TIMED_OUT, Fault.DISPUTED, Fault.UNPROVEN)


class LogReader:
    def __init__(
        self, page: Page, stable: Side, waits: Waits, *, mode: AnalysisMode | None, since: float | None
    ) -> None:
        """What a pod did before a step first read it has no `mode`."""
        self._page, self._stable, self._waits, self._mode = page, stable, waits, mode
        self._since = since or 0
        self._is_promoted = mode is AnalysisMode.PROMOTED
        self._faults = Faults(page, stable, waits, is_promoted=self._is_promoted)

    def read_old(self, after: int | None, activity: Activity, copies: Activity | None) -> None:
        """`after` is None for the pod's history. What a new pod made of copies goes to `copies`."""
        for request, kind in self._requests(after, activity):
            if request.source is Source.COPY:
                continue
            self._time(request, activity)
            if request.source is Source.OPERATOR:
                continue
            fault = self._faults.by_outcome(request)
            if fault and fault is not Fault.FAILED and not request.is_inference:
                fault = Fault.EXCUSED  # Such as a scanner's, which would pass for the route's usual rate.
            if copies and request.is_inference:
                _count_left_out(request, copies)
                activity.kinds[kind]["uncopied"] += request.not_copied in _UNCOPYABLE and not fault
            if copies and request.other:
                copies.copies += request.is_inference
                new_fault = faults.beside(request.other, request.reply)
                if fault and request.other.outcome is not ReplyOutcome.OK:
                    activity.kinds[kind]["shared"] += fault is Fault.FAILED
                    fault = new_fault = Fault.EXCUSED
                if request.other.is_shed and request.other.open_at_start > request.reply.open_at_start:
                    new_fault = Fault.EXCUSED  # The copies of several pods have filled it.
                _count(copies, kind, request.other, new_fault)
                _count_pair(request, kind, activity, copies)
            _count(activity, kind, request.reply, fault)
            self._count_unpaired(request, kind, activity, is_new=False)
            activity.kinds[kind].update(late_replies.pace_counts(request))
            if (is_late := self._is_late(request, kind)) is not None:
                activity.kinds[ANY_KIND].update(timed=1, late=int(is_late))
        self._waits.watch_open(activity)

    def read_new(self, after: int, activity: Activity, callers: Callers, warm: Activity | None) -> None:
        """After the promotion, what the old build made of copies goes to `warm`."""
        requests = self._requests(after, activity)
        for request, kind in requests:
            if (
                request.source is Source.CLIENT
                and request.is_inference
                and request.reply.outcome is ReplyOutcome.OK
            ):
                callers.serve(request.client, kind)
        for request, kind in requests:
            self._time(request, activity)
            was_lost = request.reply.outcome is ReplyOutcome.CRASHED
            activity.crashed += was_lost and request.is_inference and request.source is not Source.OPERATOR
            if request.source is not Source.CLIENT:
                continue  # A copy is counted by its sender, beside the original.
            is_known = self._faults.served_by_old_build(kind) is not None
            if not request.is_inference:
                fault = self._without_model(request) if is_known else Fault.EXCUSED
                _count(activity, kind, request.reply, fault)
                activity.unmirrored += fault is Fault.UNPROVEN and request.not_copied is not NotCopied.BUSY
                continue
            fault, old_fault = self._faults.of_new_pod(request, callers)
            _count(activity, kind, request.reply, fault)
            self._count_unpaired(request, kind, activity, is_new=True)
            is_late = self._is_late(request, kind)
            is_mirrored = request.other or request.not_copied is NotCopied.BUSY
            activity.unmirrored += fault in _UNDECIDED and not is_mirrored
            if is_late and callers.stands_out(request.client, "late"):
                activity.kinds[ANY_KIND]["late_for_one"] += 1
            elif is_late is not None:
                activity.kinds[ANY_KIND].update(timed=1, late=int(is_late))
                activity.errors += is_late
            if warm and request.other:
                _count(warm, kind, request.other, old_fault)
            if warm and request.is_sample:
                _count_pair(request, kind if is_known else ANY_KIND, activity, warm)
        self._waits.watch_open(activity)

    def read_beside_metrics(self, after: int, activity: Activity) -> None:
        """What clients got from a new pod, where the old pods have only metrics."""
        for request, _ in self._requests(after, activity):
            if request.source is Source.CLIENT and request.is_inference:
                activity.crashed += request.reply.outcome is ReplyOutcome.CRASHED
                fault = self._faults.beside_metrics(request)
                _count(activity, ANY_KIND, request.reply, fault)
                if fault is not Fault.EXCUSED and activity.interval and not activity.interval.waiting:
                    gave_up = fault is not None and request.reply.outcome is ReplyOutcome.ABANDONED
                    activity.kinds[ANY_KIND].update(unqueued=1, unfinished=int(gave_up))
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
            if each.started_at >= self._since and (each.is_inference or index >= whole)
        ]

    def _without_model(self, request: Request) -> Fault | None:
        """Of a request to a route such as /tokenize, on a new pod."""
        outcome = request.reply.outcome
        if request.other:
            return faults.beside(request.reply, request.other)
        if outcome is ReplyOutcome.ERROR and not self._is_promoted:
            return Fault.FAILED
        if outcome in (ReplyOutcome.ERROR, ReplyOutcome.REJECTED):
            return Fault.UNPROVEN
        return None if outcome is ReplyOutcome.OK else Fault.EXCUSED

    def _is_late(self, request: Request, kind: str) -> bool | None:
        like = self._faults.served_by_old_build(kind)
        return late_replies.is_late(request, like, self._stable.largest_load) if like else None

    def _count_unpaired(self, request: Request, kind: str, activity: Activity, *, is_new: bool) -> None:
        if (
            self._mode is AnalysisMode.ANALYZE
            and request.is_inference
            and request.reply.outcome is ReplyOutcome.OK
        ):
            activity.kinds[kind].update(unpaired.counts(request.reply, is_new=is_new))

    def _time(self, request: Request, activity: Activity) -> None:
        if request.is_inference and (
            request.source is not Source.OPERATOR or self._mode is AnalysisMode.ANALYZE
        ):
            timing.add_request(request, activity, self._stable.largest_batch, is_promoted=self._is_promoted)


def _count_left_out(request: Request, copies: Activity) -> None:
    if request.not_copied:
        copies.not_copied[request.not_copied] += 1
    elif request.reply.outcome is ReplyOutcome.UNAUTHORIZED:
        copies.not_copied[ReplyOutcome.UNAUTHORIZED] += 1


def _count_pair(request: Request, kind: str, sender: Activity, receiver: Activity) -> None:
    reply, other = request.reply, request.other
    if request.is_inference and other and reply.outcome is other.outcome is ReplyOutcome.OK:
        sender.kinds[kind].update(pairs.counts(reply, other, is_timed=not request.is_sample))
        receiver.kinds[kind].update(pairs.counts(other, reply, is_timed=not request.is_sample))


def _count(activity: Activity, kind: str, reply: Reply, fault: Fault | None) -> None:
    if fault is Fault.EXCUSED:
        return
    counts = activity.kinds[kind]
    if fault in (Fault.DISPUTED, Fault.UNPROVEN):
        counts[fault.value] += 1
        return
    counts["requests"] += 1
    if fault:
        counts[fault.value] += 1
        activity.failures[_what(reply)] += fault is not Fault.UNAUTHORIZED
        activity.errors += fault is Fault.FAILED and reply.outcome is not ReplyOutcome.REJECTED
    elif reply.outcome is ReplyOutcome.OK:
        counts["served"] += 1
        activity.waits[kind].append(reply.first_token or reply.seconds)


def _what(reply: Reply) -> str:
    if 400 <= reply.status < 600:
        return f"got HTTP {reply.status}"
    return _WHAT.get(reply.outcome, "got an error event")
