"""Follows one side's pods from scrape to scrape, so that nothing they did is missed or counted twice."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

from vllm_fleet.api.evidence import Cursor, Evidence
from vllm_fleet.rollout.analysis import from_metrics
from vllm_fleet.rollout.analysis.activity import ANY_KIND, REQUEST_LOG, Activity, Scrape
from vllm_fleet.rollout.analysis.callers import Callers
from vllm_fleet.rollout.analysis.from_log import LogReader
from vllm_fleet.rollout.analysis.readings import Counters, Interval, between
from vllm_fleet.rollout.analysis.request_log import Page
from vllm_fleet.rollout.analysis.stage import AnalysisMode, Schedule, Stage
from vllm_fleet.rollout.analysis.waits import Served, Waits, neglected_requests

SERVING, DRAINED = "Serving", "Drained"


def digest(identity: str) -> str:
    return hashlib.sha256(identity.encode()).hexdigest()[:8]


@dataclass
class _Memory:
    """What need not outlive the operator."""

    scrape: Scrape | None = None
    ready_at: float | None = None
    stalled: float = 0
    served: Served = field(default_factory=Served)
    neglected: int | None = None
    """None until the pod has shown its metrics."""
    callers: Callers = field(default_factory=Callers)


@dataclass
class Round:
    activities: list[Activity] = field(default_factory=list)
    warm: list[Activity] = field(default_factory=list)
    """Of the pods that have been ready for the time of a warm-up."""
    cursors: list[Cursor] = field(default_factory=list)
    lost_requests: bool = False
    """A pod or its log went away with requests that were never read."""


class Pods:
    def __init__(self, stage: Stage, *, is_new: bool) -> None:
        self._stage = stage
        self._schedule = Schedule.of(stage.options)
        self._is_new = is_new
        self._memories: dict[str, _Memory] = {}

    def read(self, scrapes: Sequence[Scrape], evidence: Evidence, copies: Activity | None = None) -> Round:
        """What the other build made of these pods' copies goes to `copies`."""
        side = evidence.target if self._is_new else evidence.stable
        cursors, result = {cursor.pod: cursor for cursor in side.cursors}, Round()
        self._memories = {each.pod: self._memories.get(each.pod) or _Memory() for each in scrapes}
        for scrape in scrapes:
            memory, activity, key = self._memories[scrape.pod], Activity(scrape.node), digest(scrape.pod)
            before = cursors.pop(key, None)
            cursor = before or Cursor(pod=key, restarts=scrape.restarts)
            if cursor.state == SERVING:
                activity.restarts = max(0, scrape.restarts - cursor.restarts)
            if (earlier := memory.scrape) and earlier.reading and scrape.reading:
                activity.interval = between(earlier.reading, scrape.reading, scrape.at - earlier.at)
            is_serving = scrape.serving or (scrape.ready and self._stage.mode.is_timed)
            moved = cursor
            if evidence.source != REQUEST_LOG:
                moved = self._read_metrics(scrape, cursor, evidence, activity, is_serving=is_serving)
                if self._is_new and scrape.has_request_log:  # It tells better what clients got.
                    activity.kinds.clear()
                    activity.errors = scrape.synthetic_failed
            # After the promotion, what a log says rests on the metrics, and those take two reads.
            is_early = self._stage.mode is AnalysisMode.PROMOTED and scrape.reading and memory.scrape is None
            if (evidence.source == REQUEST_LOG or self._is_new) and not is_early:
                moved = self._read_log(scrape, moved, evidence, activity, copies)
            for samples in activity.samples.values():
                samples[:] = [each.on_gpu(scrape.gpu_model or "") for each in samples]
            state = SERVING if is_serving else DRAINED if cursor.state and _is_idle(scrape) else cursor.state
            result.lost_requests |= cursor.state == SERVING and cursor.log not in (None, moved.log)
            result.cursors.append(moved.model_copy(update={"restarts": scrape.restarts, "state": state}))
            result.activities.append(activity)
            memory.scrape = scrape
            if memory.ready_at is None and is_serving:
                memory.ready_at = scrape.at
            if memory.ready_at is not None and scrape.at - memory.ready_at >= self._schedule.warmup:
                result.warm.append(activity)
        result.lost_requests |= any(cursor.state == SERVING for cursor in cursors.values())
        return result

    def _read_log(
        self, scrape: Scrape, cursor: Cursor, evidence: Evidence, activity: Activity, copies: Activity | None
    ) -> Cursor:
        if (page := scrape.page) is None:
            return cursor
        log, (known, after), since = digest(page.log), position(cursor), cursor.since
        is_history = known is None
        if is_history and self._is_new and scrape.predates_rollout:
            after, since = page.last, page.now
        elif known != log:
            after, since = 0, None
        if since:
            page = page.model_copy(update={"open": [each for each in page.open if each.started_at >= since]})
        memory = self._memories[scrape.pod]
        served = memory.served if known == log else Served()
        is_alike = self._stage.same_model and not evidence.spans_gpu_models
        old_pace = evidence.stable.token_pace if is_alike else 0
        neglected = _neglected(memory, scrape, page, activity.interval, old_pace)
        waits = Waits(page, evidence.stable, self._schedule.stall_limit, served, neglected)
        memory.served = waits.served
        is_step_history = is_history and self._stage.mode is not AnalysisMode.PROMOTED
        reader = LogReader(
            page, evidence.stable, waits, mode=None if is_step_history else self._stage.mode, since=since
        )
        last = max([after, *(each.number for each in page.requests[-1:])])
        if evidence.source != REQUEST_LOG:
            reader.read_beside_metrics(after, activity)
            return cursor.model_copy(update={"extra_log": log, "extra_read": last, "since": since})
        if self._is_new:
            reader.read_new(after, activity, memory.callers, copies)
        elif is_history:
            reader.read_old(None, activity, None)
            activity.requests.clear()
        else:
            reader.read_old(after, activity, copies)
        return cursor.model_copy(update={"log": log, "read": [last], "since": since})

    def _read_metrics(
        self, scrape: Scrape, cursor: Cursor, evidence: Evidence, activity: Activity, *, is_serving: bool
    ) -> Cursor:
        if (reading := scrape.reading) is None:
            return cursor
        process = digest(str(reading.started_at))
        now = [round(count) for count in reading.counters[: from_metrics.ENDINGS]]
        is_first = len(cursor.read) != len(now)
        done = now if is_first else [count - earlier for count, earlier in zip(now, cursor.read, strict=True)]
        if cursor.log != process or min(done) < 0:
            done = now
        endings, interval = Counters(*done), activity.interval
        if is_first and self._is_new:
            # These include what `verify` asked, some of which is meant to be refused.
            is_missed = scrape.serving and bool(evidence.stable.cursors) and not scrape.predates_rollout
            endings = endings._replace(rejected=0, allowed_several=0) if is_missed else Counters()
        if is_serving or cursor.state == SERVING:
            from_metrics.count_endings(endings, scrape, activity, is_new=self._is_new)
            if is_first and not self._is_new:
                activity.requests.clear()
            if interval:
                from_metrics.take_samples(interval, evidence.stable.largest_batch, activity)
        memory = self._memories[scrape.pod]
        is_left_over = scrape.predates_rollout and cursor.state is None
        if is_left_over or not (interval and from_metrics.is_stalled(interval, scrape.synthetic)):
            memory.stalled = 0
        elif interval.held > 0:
            # Clients that give up leave a hung pod idle at times, so only progress ends a stall.
            memory.stalled += interval.seconds
        activity.stalled_seconds = memory.stalled
        activity.under_way[ANY_KIND] = round(reading.running + reading.waiting)
        return cursor.model_copy(update={"log": process, "read": now})


def _neglected(
    memory: _Memory, scrape: Scrape, page: Page, interval: Interval | None, old_pace: float
) -> int:
    """Now or at the last read, since a client may have left early in between. Without metrics, any may be."""
    before = memory.neglected
    if scrape.reading:
        memory.neglected = neglected_requests(page, interval, old_pace) if interval else 0
    if memory.neglected is None:
        return len(page.requests) + len(page.open)
    return max(before or 0, memory.neglected)


def position(cursor: Cursor) -> tuple[str | None, int]:
    """The hash of the request log that was last read, and how far."""
    return (
        (cursor.log, cursor.read[0]) if len(cursor.read) == 1 else (cursor.extra_log, cursor.extra_read or 0)
    )


def _is_idle(scrape: Scrape) -> bool:
    if scrape.page:
        return not scrape.page.open
    return bool(scrape.reading and not scrape.reading.running + scrape.reading.waiting)
