"""Follows one side's pods from scrape to scrape, so that nothing they did is missed or counted twice."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from vllm_fleet.api.evidence import Cursor, Evidence
from vllm_fleet.rollout.analysis import from_metrics
from vllm_fleet.rollout.analysis.activity import ANY_KIND, REQUEST_LOG, Activity, Scrape
from vllm_fleet.rollout.analysis.from_log import Callers, LogReader
from vllm_fleet.rollout.analysis.readings import Counters, between
from vllm_fleet.rollout.analysis.request_log import Page
from vllm_fleet.rollout.analysis.schedule import Schedule
from vllm_fleet.rollout.analysis.stage import Mode, Stage

SERVING, DRAINED = "Serving", "Drained"


def digest(identity: str) -> str:
    return hashlib.sha256(identity.encode()).hexdigest()[:8]


@dataclass
class _Memory:
    """What need not outlive the operator."""

    scrape: Scrape | None = None
    ready_at: float | None = None
    stalled: float = 0
    served_at: float = -math.inf
    callers: defaultdict[str, Callers] = field(default_factory=lambda: defaultdict(Callers))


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
            if evidence.source == REQUEST_LOG:
                place = self._read_log(scrape, cursor, evidence, activity, copies)
            else:
                place = self._read_metrics(scrape, cursor, evidence, activity, is_serving=is_serving)
            state = SERVING if is_serving else DRAINED if cursor.state and _is_idle(scrape) else cursor.state
            log, read = place or (cursor.log, cursor.read)
            result.lost_requests |= cursor.state == SERVING and cursor.log not in (None, log)
            result.cursors.append(Cursor(pod=key, restarts=scrape.restarts, state=state, log=log, read=read))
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
    ) -> tuple[str, list[int]] | None:
        if (page := scrape.page) is None:
            return None
        after = position(cursor, page)
        is_history = cursor.log is None
        counts_ours = self._stage.mode is Mode.ANALYZE and not is_history
        memory, limit = self._memories[scrape.pod], self._schedule.stall_limit
        served_at = memory.served_at if cursor.log == digest(page.log) else -math.inf
        reader = LogReader(page, evidence.stable, limit, served_at, counts_ours=counts_ours)
        memory.served_at = reader.served_at
        if self._is_new:
            reader.read_new(after, activity, memory.callers)
        elif is_history:
            reader.read_old(None, activity, None)
            activity.requests.clear()
        else:
            reader.read_old(after, activity, copies)
        return digest(page.log), [max([after, *(each.number for each in page.requests[-1:])])]

    def _read_metrics(
        self, scrape: Scrape, cursor: Cursor, evidence: Evidence, activity: Activity, *, is_serving: bool
    ) -> tuple[str, list[int]] | None:
        if (reading := scrape.reading) is None:
            return None
        process = digest(str(reading.started_at))
        now = [round(count) for count in reading.counters[: from_metrics.ENDINGS]]
        is_first = len(cursor.read) != len(now)
        done = now if is_first else [count - earlier for count, earlier in zip(now, cursor.read, strict=True)]
        if cursor.log != process or min(done) < 0:
            done = now
        endings, interval = Counters(*done), activity.interval
        if is_first and self._is_new:
            # These include what `verify` asked, some of which is meant to be refused.
            is_missed = scrape.serving and bool(evidence.stable.cursors)
            endings = endings._replace(rejected=0) if is_missed else Counters()
        if is_serving or cursor.state == SERVING:
            # In a queue any build's clients give up. The old build's count all the same, to be safe.
            queues = self._is_new and (interval is None or interval.waiting > 0)
            from_metrics.count_endings(endings, scrape, activity, queues=queues)
            if is_first and not self._is_new:
                activity.requests.clear()
            if interval:
                from_metrics.take_samples(interval, evidence.stable.largest_batch, activity)
        memory = self._memories[scrape.pod]
        if not (interval and from_metrics.is_stalled(interval, scrape.synthetic)):
            memory.stalled = 0
        elif interval.held > 0:
            # Clients that give up leave a hung pod idle at times, so only progress ends a stall.
            memory.stalled += interval.seconds
        activity.stalled_seconds = memory.stalled
        activity.under_way[ANY_KIND] = round(reading.running + reading.waiting)
        return process, now


def position(cursor: Cursor | None, page: Page | None = None) -> int:
    """The last request that was read, of this log if one is given."""
    if cursor is None or len(cursor.read) != 1 or (page and cursor.log != digest(page.log)):
        return 0
    return cursor.read[0]


def _is_idle(scrape: Scrape) -> bool:
    if scrape.page:
        return not scrape.page.open
    return bool(scrape.reading and not scrape.reading.running + scrape.reading.waiting)
