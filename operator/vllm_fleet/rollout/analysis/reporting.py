"""Which observations are worth a write to status."""

from vllm_fleet.api.checks import Result
from vllm_fleet.rollout.analysis.observer import Observation
from vllm_fleet.rollout.analysis.stage import Stage
from vllm_fleet.rollout.analysis.verdict import AnalysisResult, evaluate

_WEIGHT_POINTS = 5


class Reporting:
    """What is not reported is not lost: the next observer reads it from the pods again."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self.verdict = AnalysisResult(Result.RUNNING, [], "")
        """On the latest observation."""
        self._last: tuple[Observation, object, float] | None = None

    def is_due(self, observation: Observation, now: float, interval: float) -> bool:
        """`interval` is the time between two reads."""
        evidence = observation.evidence
        if self._last and self._last[0] == observation:
            return False
        self.verdict = evaluate(evidence, self._stage)
        result = self.verdict.result
        # These cannot be read again once the pod has gone.
        pods = [(cursor.pod, cursor.state, cursor.restarts) for cursor in evidence.target.cursors]
        news = (result, observation.error, pods)
        if self._last and news == self._last[1]:
            reported, _, at = self._last
            weights = (reported.achieved_weight, observation.achieved_weight)
            has_moved = abs((weights[0] or 0) - (weights[1] or 0)) >= _WEIGHT_POINTS
            has_failed = evidence.target.clients.failed > reported.evidence.target.clients.failed
            is_lively = has_moved or has_failed or (self._stage.mode.is_timed and result is Result.RUNNING)
            if now - at < interval * (2.5 if is_lively else 12):
                return False
        self._last = observation, news, now
        return True
