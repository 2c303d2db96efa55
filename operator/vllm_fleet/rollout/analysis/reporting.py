"""Which observations are worth a write to status."""

from dataclasses import replace

from vllm_fleet.api.checks import Result
from vllm_fleet.api.evidence import Evidence
from vllm_fleet.rollout.analysis.observer import Observation
from vllm_fleet.rollout.analysis.stage import AnalysisMode, Schedule, Stage
from vllm_fleet.rollout.analysis.verdict import evaluate

_WEIGHT_POINTS = 5
_LIVELY_READS, _QUIET_READS = 2.5, 12  # Between two reports.


class Reporting:
    """What is not reported is not lost: the next observer reads it from the pods again."""

    def __init__(self, stored: Evidence, stage: Stage) -> None:
        self._stage = stage
        self._quiet_seconds = _QUIET_READS * Schedule.of(stage.options).interval
        self._reported = Observation(stored, None, stored.problem)
        self._news = self._news_in(stored)
        self._at: float | None = None
        self._awaits_second_read = stage.mode is AnalysisMode.PROMOTED

    def due(self, observation: Observation, now: float, wait: float) -> Observation | None:
        """`wait` is the time until the next read."""
        if self._awaits_second_read:  # The first report may end keepPrevious, so it must cover the logs.
            self._awaits_second_read = False
            return None
        if self._at is not None and observation == self._reported:
            return None
        news = self._news_in(observation.evidence)
        if news == self._news:
            if self._at is None:
                # An operator that keeps restarting gets on with its other work, instead of writing this.
                observation = replace(observation, evidence=self._reported.evidence)
            elif now - self._at < (
                _LIVELY_READS * wait if self._is_lively(observation) else self._quiet_seconds
            ):
                return None
        self._reported, self._news, self._at = observation, news, now
        return observation

    def _news_in(self, evidence: Evidence) -> object:
        self.verdict = evaluate(evidence, self._stage)
        # These cannot be read again once the pod has gone.
        pods = [(cursor.pod, cursor.state, cursor.restarts) for cursor in evidence.target.cursors]
        verdict = self.verdict.result, bool(self.verdict.doubt)
        return verdict, evidence.problem, evidence.source, bool(evidence.stable.cursors), pods

    def _is_lively(self, observation: Observation) -> bool:
        reported = self._reported
        has_moved = (
            abs((reported.achieved_weight or 0) - (observation.achieved_weight or 0)) >= _WEIGHT_POINTS
        )
        has_failed = observation.evidence.target.clients.failed > reported.evidence.target.clients.failed
        return (
            has_moved or has_failed or (self._stage.mode.is_timed and self.verdict.result is Result.RUNNING)
        )
