"""Turns rounds of scrapes into evidence. Only the sums outlive it: baselines are taken afresh."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from vllm_fleet.api.evidence import Evidence, Side
from vllm_fleet.rollout.analysis.fold import add_counts, add_latencies
from vllm_fleet.rollout.analysis.readings import Interval, Reading, between
from vllm_fleet.rollout.analysis.schedule import Schedule

_REMEMBER_ABSENT_SECONDS = 3600  # A pod that restarts is unready while it loads its model.
_RECENT_INTERVALS = 10


@dataclass(frozen=True)
class Observation:
    evidence: Evidence
    achieved_weight: int | None
    """The new side's recent share of clients' requests, in percent."""
    error: str | None
    """Why the pods cannot be observed."""


@dataclass(frozen=True)
class Scrape:
    pod: str
    at: float
    reading: Reading | None
    """None if the pod could not be read."""
    restarts: int = 0
    gpu_model: str | None = None
    synthetic: int = 0
    """Requests of ours that it answered since the previous scrape."""
    synthetic_failed: int = 0


@dataclass
class _Round:
    """What one side did since the previous scrapes."""

    intervals: list[Interval] = field(default_factory=list)
    restarts: int = 0
    synthetic: int = 0
    synthetic_failed: int = 0


class _Pods:
    """One side's baselines."""

    def __init__(self) -> None:
        self._seen: dict[str, Scrape] = {}
        self._present: set[str] = set()
        self._stalls: dict[str, float] = {}
        self._recent_replies = self._recent_synthetic = self._recent_seconds = 0.0

    @property
    def client_rate(self) -> float:
        """Clients' recent requests a second."""
        clients = self._recent_replies - self._recent_synthetic
        # A request of ours that ends during a scrape is counted by the pod and by us in different rounds.
        return clients / self._recent_seconds if clients > 0.05 * self._recent_synthetic + 0.01 else 0

    def advance(self, scrapes: Sequence[Scrape], now: float) -> _Round:
        result, stalls = _Round(), {}
        for scrape in scrapes:
            before = self._seen.get(scrape.pod, scrape)
            result.restarts += max(0, scrape.restarts - before.restarts)
            if not (scrape.pod in self._present and before.reading and scrape.reading):
                continue
            if interval := between(before.reading, scrape.reading, scrape.at - before.at):
                result.intervals.append(interval)
                result.synthetic += scrape.synthetic
                result.synthetic_failed += scrape.synthetic_failed
                # Clients that give up leave a hung pod idle at times, so only progress ends a stall.
                stalled = self._stalls.get(scrape.pod, 0) + interval.busy * interval.seconds
                stalls[scrape.pod] = 0 if interval.progressed else stalled
        self._stalls = stalls
        self._present = {scrape.pod for scrape in scrapes}
        self._seen = {
            pod: seen for pod, seen in self._seen.items() if now - seen.at < _REMEMBER_ABSENT_SECONDS
        }
        self._seen |= {scrape.pod: scrape for scrape in scrapes}
        return result

    def fold(self, side: Side, latest: _Round, seconds: float, *, warm: bool) -> Side:
        if seconds:
            kept = 1 - 1 / _RECENT_INTERVALS
            self._recent_replies = kept * self._recent_replies + sum(
                each.replies for each in latest.intervals
            )
            self._recent_synthetic = kept * self._recent_synthetic + latest.synthetic
            self._recent_seconds = kept * self._recent_seconds + seconds
        side = add_counts(side, latest.intervals, latest.synthetic, latest.synthetic_failed)
        if seconds and warm:
            side = add_latencies(side, latest.intervals)
        stalled = max(self._stalls.values(), default=0.0)
        return side.model_copy(
            update={"restarts": side.restarts + latest.restarts, "stalled_seconds": stalled}
        )


class Observer:
    def __init__(self, evidence: Evidence, schedule: Schedule) -> None:
        self.evidence = evidence
        self._schedule = schedule
        self._old, self._new = _Pods(), _Pods()

    @property
    def client_rates(self) -> tuple[float, float]:
        """Clients' recent requests a second, on the old side and on the new."""
        return self._old.client_rate, self._new.client_rate

    @property
    def achieved_weight(self) -> int | None:
        old, new = self.client_rates
        return round(100 * new / (old + new)) if old + new else None

    def observe(self, stable: Sequence[Scrape], target: Sequence[Scrape], now: float) -> None:
        """Time counts only while every new pod can be read, and some old pod if there is any."""
        old, new = self._old.advance(stable, now), self._new.advance(target, now)
        complete = all(scrape.reading for scrape in target) and (old.intervals or not stable)
        seconds = max((interval.seconds for interval in new.intervals), default=0) if complete else 0
        known = self.evidence
        warm = known.observed_seconds + seconds / 2 >= self._schedule.warmup
        self.evidence = Evidence(
            observed_seconds=known.observed_seconds + seconds,
            gpu_model_changed=known.gpu_model_changed or _on_other_gpus(stable, target),
            stable=self._old.fold(known.stable, old, seconds, warm=warm),
            target=self._new.fold(known.target, new, seconds, warm=warm),
        )


def _on_other_gpus(stable: Sequence[Scrape], target: Sequence[Scrape]) -> bool:
    old, new = ({scrape.gpu_model for scrape in side if scrape.gpu_model} for side in (stable, target))
    return bool(old and new - old)
