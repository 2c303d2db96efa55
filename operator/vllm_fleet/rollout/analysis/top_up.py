"""How many requests of our own to send, when clients send too few to judge by."""

from itertools import cycle

from vllm_fleet.api.checks import Result
from vllm_fleet.api.rollout import Analyze, Thresholds
from vllm_fleet.rollout.analysis.latency import latencies
from vllm_fleet.rollout.analysis.observer import Observer
from vllm_fleet.rollout.analysis.ruling import rule
from vllm_fleet.rollout.analysis.schedule import Schedule

_WANTED = 150  # Requests to each side within the duration.
_MAX_RATE = 30  # A second, on average.
# A steady rate would not show how latency follows load.
_SWELL = (0.4, 0.4, 1.6, 1.6)


class TopUp:
    def __init__(self, analyze: Analyze) -> None:
        self._analyze = analyze
        self._schedule = Schedule.of(analyze)
        self._swell = cycle(_SWELL)
        self._owed = 0.0
        self._ended = not analyze.synthetic_traffic

    def due(self, observer: Observer) -> int:
        """The requests for each side before the next scrape."""
        evidence = observer.evidence
        if self._ended or not evidence.observed_seconds:
            return 0
        old, new = observer.client_rates
        from_clients = min(old, new) if evidence.stable.pods else new
        if evidence.observed_seconds >= self._schedule.end:
            self._ended = rule(evidence, self._analyze, Thresholds()).result is not Result.RUNNING
            checks = latencies(evidence, Thresholds(), self._schedule.interval)
            if any(check.result is Result.INCONCLUSIVE for check in checks):
                from_clients = 0  # Plenty of clients are still too few if their load never varies.
        wanted = _WANTED / max(self._schedule.duration, _WANTED / _MAX_RATE)
        shortfall = 0 if self._ended else max(0, wanted - from_clients)
        due, self._owed = divmod(self._owed + shortfall * self._schedule.interval * next(self._swell), 1)
        return int(due)
