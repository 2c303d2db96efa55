"""What a request log says about a build: which requests it failed, and how fast it served the rest."""

import math
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from vllm_fleet.api.evidence import Side, Tally
from vllm_fleet.rollout.analysis import samples
from vllm_fleet.rollout.analysis.activity import ANY_KIND, Activity
from vllm_fleet.rollout.analysis.callers import Callers
from vllm_fleet.rollout.analysis.request_log import NotCopied, Outcome, Page, Reply, Request, Source
from vllm_fleet.rollout.analysis.stage import Mode

_SERVER_FAULTS = (Outcome.ERROR, Outcome.CUT, Outcome.EMPTY, Outcome.CRASHED)
_WHAT = {
    Outcome.CUT: "were cut",
    Outcome.EMPTY: "were empty",
    Outcome.ABANDONED: "went unanswered",
    Outcome.CRASHED: "were lost in a crash",
}
_NOT_INFERENCE = "other"
_FEWEST_TOKENS = 4
_SHORTEST_HANG = 0.9  # Seconds. A client that leaves sooner was not waiting for an answer.
_LONG_QUEUE = 4
_FEWEST_WAITS = 20
_SELDOM = 0.01
_UNCOPYABLE = (NotCopied.TOO_LARGE, NotCopied.SIDE_EFFECTS)


class Served(NamedTuple):
    """When a client's request that got content began, got the first, and got the last."""

    began: float = -math.inf
    first: float = -math.inf
    last: float = -math.inf


def kind_of(request: Request) -> str:
    return " ".join(filter(None, (request.route, request.model, *request.features)))


class LogReader:
    """Reads one page, by what is known of the old build."""

    def __init__(
        self,
        page: Page,
        stable: Side,
        stall_limit: float,
        served: Served,
        *,
        mode: Mode | None,
        since: float | None,
    ) -> None:
        """`served` sums up the earlier pages. A pod's history has no `mode`."""
        if since:
            page = page.model_copy(update={"open": [each for each in page.open if each.started_at >= since]})
        self._since = since or 0
        self._served_before = served
        self._page = page
        self._stable = stable
        self._kinds = {tally.name: tally for tally in stable.kinds}
        self._stall_limit = stall_limit
        self._mode = mode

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
            elif copies and request.reply.outcome is Outcome.UNAUTHORIZED:
                copies.not_copied[Outcome.UNAUTHORIZED] += 1
            if copies and request.other:
                copies.copies += 1
                new_fault = _fault_beside(request.other, request.reply)
                if fault and request.other.outcome is not Outcome.OK:
                    activity.kinds[kind]["shared"] += fault == "failed"
                    fault = new_fault = "excused"
                _count(copies, kind, request.other, new_fault)
                if request.reply.outcome is request.other.outcome is Outcome.OK:
                    for side, reply in ((activity, request.reply), (copies, request.other)):
                        side.kinds[kind].update(
                            pairs=1, tool_calls=int(reply.called_tool), truncated=int(reply.truncated)
                        )
            _count(activity, kind, request.reply, fault)
            self._count_tool_calls(request, kind, activity)
        self._watch_open(activity)

    def read_new(self, after: int, activity: Activity, callers: Callers, *, is_promoted: bool) -> None:
        shared = self._failures_of_both
        requests = self._requests(after, activity)
        for request, kind in requests:
            if request.source is Source.CLIENT and request.reply.outcome is Outcome.OK:
                callers.serve(request.client, kind)
        for request, kind in requests:
            reply = request.reply
            self._time(request, activity)
            activity.crashed += reply.outcome is Outcome.CRASHED and request.source is not Source.OPERATOR
            if request.source is not Source.CLIENT:
                continue  # A copy is counted by its sender, beside the original.
            if reply.outcome is Outcome.OK:
                fault = None
            elif request.other:
                fault = _fault_beside(reply, request.other)
            elif (kind_of(request), request.client, reply.outcome) in shared:
                fault = "excused"
            else:
                fault = self._fault_alone(request, callers, is_promoted=is_promoted)
            _count(activity, kind, reply, fault)
            self._count_tool_calls(request, kind, activity)
        self._watch_open(activity)

    def read_beside_metrics(self, after: int, activity: Activity) -> None:
        """What clients got from a new pod, in the terms of the old build's metrics, which tell no wait."""
        old = self._stable.clients
        for request, _ in self._requests(after, activity):
            if request.source is not Source.CLIENT:
                continue
            reply, fault = request.reply, self._fault(request)
            if reply.outcome is Outcome.EMPTY:
                fault = "empty"
            elif reply.outcome is Outcome.UNAUTHORIZED:
                fault = "rejected"
            elif reply.outcome is Outcome.ABANDONED and fault == "failed":
                is_hang = reply.silent > self._stall_limit / 4 and old.timed_out <= _SELDOM * old.requests
                fault = "failed" if is_hang else "timed_out"
            activity.crashed += reply.outcome is Outcome.CRASHED
            _count(activity, ANY_KIND, reply, fault)
        activity.hung = sum(
            each.source is Source.CLIENT
            and each.reply.outcome is Outcome.OPEN
            and "stream" in each.features
            and each.reply.silent > self._stall_limit
            and not self._was_queued(each)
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
            (each, kind_of(each) if index >= whole else ANY_KIND)
            for index, each in enumerate(requests)
            if each.route != _NOT_INFERENCE and each.started_at >= self._since
        ]

    def _fault(self, request: Request) -> str | None:
        """The field of a `Tally` that counts it, `excused`, or None if the client was served."""
        reply = request.reply
        if reply.outcome is Outcome.OK:
            return None
        if reply.outcome in _SERVER_FAULTS:
            return "failed"
        if reply.outcome is not Outcome.ABANDONED:
            return "rejected" if reply.outcome is Outcome.REJECTED else "unauthorized"
        like, streams = self._kinds.get(kind_of(request), self._stable.clients), "stream" in request.features
        usual_wait = like.waited_seconds / max(1, like.requests)
        if reply.silent < max(_SHORTEST_HANG, (4 if streams else 2) * usual_wait):
            return None if reply.text_bytes else "excused"
        if self._was_queued(request):
            return "excused"
        if streams:
            return "failed"
        # Without a stream a hang looks like a long answer, and those take longer on a crowded pod.
        is_crowded = reply.open_at_start > max(8, self._stable.largest_batch / 2)
        return (
            "excused" if is_crowded and self.served.last > request.started_at - reply.silent else "timed_out"
        )

    def _fault_alone(self, request: Request, callers: Callers, *, is_promoted: bool) -> str | None:
        """Of a request to a new pod that the old build was not sent."""
        fault, like = self._fault(request), self._kinds.get(kind_of(request))
        known = like if like and like.waited_seconds else None
        if fault == "timed_out" and is_promoted and known and _is_hang(request.reply, known):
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

    def _count_tool_calls(self, request: Request, kind: str, activity: Activity) -> None:
        if self._mode is Mode.ANALYZE and "tools" in request.features and request.reply.outcome is Outcome.OK:
            activity.kinds[kind].update(unpaired=1, unpaired_tool_calls=int(request.reply.called_tool))

    @cached_property
    def _failures_of_both(self) -> set[tuple[str, str, Outcome]]:
        by_old_outcome: defaultdict[bool, set[tuple[str, str, Outcome]]] = defaultdict(set)
        for each in self._page.requests:
            if each.other:
                by_old_outcome[each.other.outcome is Outcome.OK].add(
                    (kind_of(each), each.client, each.reply.outcome)
                )
        return by_old_outcome[False] - by_old_outcome[True]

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
            and each.route != _NOT_INFERENCE
            and ((reply := each.reply).outcome is Outcome.OK or reply.first_token is not None)
            for silent in [0 if reply.outcome is Outcome.OK else reply.silent]
        ]

    @cached_property
    def served(self) -> Served:
        """The latest to begin, with the last content of any."""
        return max(self._good)._replace(last=max(each.last for each in self._good))

    def _was_queued(self, request: Request) -> bool:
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

    def _watch_open(self, activity: Activity) -> None:
        for ours in (False, True):
            held = [
                each
                for each in self._page.open
                if each.reply.outcome is Outcome.OPEN
                and each.route != _NOT_INFERENCE
                and (each.source is Source.OPERATOR) == ours
            ]
            if not ours:
                activity.under_way.update(
                    kind_of(each) for each in held if each.reply.silent < self._stall_limit
                )
            late = [each for each in held if each.reply.silent > self._longest_silence(each)]
            if not late:
                continue
            if not ours:
                hung = [each for each in late if each.reply.silent > self._stall_limit]
                activity.hung = sum(not self._was_queued(each) for each in hung)
            # A lone request without a stream may just have a very long answer.
            if len(late) >= 3 or any("stream" in each.features for each in late):
                quiet = min(max(each.reply.silent for each in late), self._page.now - self.served.last)
                for each in (*self._page.requests, *held):
                    if each.route != _NOT_INFERENCE and (ours or each.source is not Source.OPERATOR):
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
        return 2 * self._kinds.get(kind_of(request), self._stable.clients).longest_wait_seconds

    def _time(self, request: Request, activity: Activity) -> None:
        reply, ours = request.reply, request.source is Source.OPERATOR
        if ours and self._mode is not Mode.ANALYZE:
            return
        is_good = reply.outcome is Outcome.OK
        if request.source is not Source.COPY and (is_good or reply.outcome in _SERVER_FAULTS or not ours):
            activity.requests["refused" if reply.status >= 500 else "answered"] += 1
            activity.requests["finished"] += is_good
            activity.requests["broken"] += reply.outcome in _SERVER_FAULTS
            activity.requests["synthetic"] += ours
            activity.requests["synthetic_failed"] += ours and not is_good
            activity.errors += ours and not is_good
        if not is_good:
            return
        others, waiting, fresh = reply.open_at_start, reply.waiting_at_start, reply.fresh_bytes
        is_overload = samples.is_overload(waiting, others, self._stable.largest_batch)
        kind, taken = ANY_KIND if ours else kind_of(request), activity.samples
        if reply.first_token is None:
            if not is_overload:
                sample = samples.end_to_end(reply.seconds, reply.tokens, reply.batch, fresh, ours=ours)
                taken["end_to_end"].append(sample.of_kind(kind))
            return
        activity.largest_batch = max(activity.largest_batch, reply.batch)
        activity.first_tokens.append(reply.first_token)
        if not is_overload:
            sample = samples.first_token(reply.first_token, others, waiting, fresh, ours=ours)
            taken["first_token"].append(sample.of_kind(kind))
        if reply.tokens >= _FEWEST_TOKENS:
            seconds = reply.seconds - reply.first_token
            sample = samples.inter_token(
                seconds, reply.tokens - 1, reply.batch, reply.prefilled_bytes, ours=ours
            )
            taken["inter_token"].append(sample.of_kind(kind))


def _is_hang(reply: Reply, old: Tally) -> bool:
    """Whether a client gave up long after the old build would have answered."""
    is_known = old.requests >= _FEWEST_WAITS and old.timed_out <= _SELDOM * old.requests
    return is_known and reply.silent > 2 * old.longest_wait_seconds and reply.waiting_at_start < _LONG_QUEUE


def _fault_beside(new: Reply, old: Reply) -> str | None:
    """Of a request that both builds were sent."""
    if new.outcome is Outcome.OK:
        return None
    gave_up = new.outcome is Outcome.ABANDONED
    is_slow = gave_up and new.silent < max(new.seconds / 2, 2 * old.seconds, _SHORTEST_HANG)
    is_queued = gave_up and min(old.waiting_at_start, new.waiting_at_start) >= _LONG_QUEUE
    return "failed" if old.outcome is Outcome.OK and not (is_slow or is_queued) else "excused"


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
        activity.errors += fault == "failed" and reply.outcome is not Outcome.REJECTED
    elif reply.outcome is Outcome.OK:
        if reply.chunks and not reply.tokens_are_exact:
            counts.update(chunks=reply.chunks, chunk_bytes=reply.text_bytes)
        activity.waits[kind].append(reply.first_token or reply.seconds)
