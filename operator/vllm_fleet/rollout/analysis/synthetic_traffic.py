"""How many requests of our own to send, when clients send too few to judge by."""

from itertools import cycle

from vllm_fleet.api.checks import Result
from vllm_fleet.rollout.analysis.errors import needs_more_requests
from vllm_fleet.rollout.analysis.latency import latencies
from vllm_fleet.rollout.analysis.observer import Observer
from vllm_fleet.rollout.analysis.stage import AnalysisMode, Schedule, Stage, StepProgress
from vllm_fleet.rollout.analysis.windows import SYNTHETIC

_WANTED = 150  # Requests to each side within the duration.
_MAX_RATE = 30  # A second, on average.
# A steady rate would not show how latency follows load.
_SWELL = (0.4, 0.4, 1.6, 1.6)


class SyntheticRates:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._schedule = Schedule.of(stage.options)
        self._swell = cycle(_SWELL)
        self._owed = 0.0

    def due(self, observer: Observer) -> int:
        """The requests for each side before the next scrape."""
        evidence, stage = observer.evidence, self._stage
        if stage.mode is not AnalysisMode.ANALYZE or not stage.options.synthetic_traffic:
            return 0
        progress = StepProgress.of(evidence, stage)
        if evidence.problem or not evidence.observed_seconds or progress.is_overtime_over:
            return 0
        old, new = observer.client_rates
        from_clients = min(old, new) if any(cursor.state for cursor in evidence.stable.cursors) else new
        if progress.is_over:
            sent = evidence.target.requests.synthetic + evidence.target.clients.requests
            is_undecided = any(
                each.result is Result.INCONCLUSIVE for each in latencies(evidence, stage, progress)
            )
            if is_undecided or any(window.name == SYNTHETIC for window in evidence.windows):
                from_clients = 0  # Plenty of clients are still too few if their load never varies.
            elif sent >= _WANTED and not needs_more_requests(evidence, stage):
                return 0
        wanted = _WANTED / max(self._schedule.duration, _WANTED / _MAX_RATE)
        shortfall = max(0, wanted - from_clients)
        due, self._owed = divmod(self._owed + shortfall * self._schedule.interval * next(self._swell), 1)
        return int(due)
