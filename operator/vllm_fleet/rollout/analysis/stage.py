"""What a rollout asks of the analysis at the moment."""

from dataclasses import dataclass
from enum import StrEnum

from vllm_fleet.api.rollout import Analyze, Thresholds


class AnalysisMode(StrEnum):
    SHADOW = "Shadow"
    ANALYZE = "Analyze"
    WATCH = "Watch"
    """Any other moment of a rollout. A build can fail then, but not pass."""
    PROMOTED = "Promoted"
    """While the previous revision is kept. Its figures are those that were recorded."""

    @property
    def is_timed(self) -> bool:
        """Whether it is a step that ends with a verdict."""
        return self in (AnalysisMode.SHADOW, AnalysisMode.ANALYZE)


@dataclass(frozen=True)
class Stage:
    mode: AnalysisMode
    options: Analyze
    """The step's times. In a pause after an analysis, those of that analysis."""
    thresholds: Thresholds
    judges_latency: bool = True
    """False where the steps have asked for no analysis, so that only failed requests count."""
    is_last: bool = False
    """No later step judges the build."""
    verified: bool = False
    """A verify step has passed."""
    same_model: bool = True
    same_weights: bool = True
    """The same model at the same revision."""
    by_gateway: bool = False
    may_copy: bool = False
    """The steps so far include a shadow step."""
