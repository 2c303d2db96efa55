"""What a rollout asks of the analysis at the moment, for how long, and how far that has come."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from vllm_fleet.api.base import seconds
from vllm_fleet.api.evidence import Evidence, Side
from vllm_fleet.api.rollout import Analyze, Thresholds

WANTED_CLIENTS = 200  # Requests. Fewer cannot tell 5 % of failures from 1 %.
_FEWEST = 70  # Enough to rule out 5 %, if none fails.
_PLENTY = 1000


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
    through_sidecar: bool = False
    """Clients reach vLLM through another container, which neither our checks nor copies pass."""
    may_copy: bool = False
    """The steps so far include a shadow step."""


@dataclass(frozen=True)
class Schedule:
    warmup: float
    duration: float

    @classmethod
    def of(cls, analyze: Analyze) -> Self:
        duration = seconds(analyze.duration)
        return cls(seconds(analyze.warmup) if analyze.warmup else min(duration / 10, 60), duration)

    @property
    def end(self) -> float:
        return self.warmup + self.duration

    @property
    def overtime_end(self) -> float:
        """When an analysis that is still undecided gives up."""
        return self.end + self.duration

    @property
    def wait_end(self) -> float:
        """When one that lacks only clients' requests stops waiting for them."""
        return self.warmup + 12 * self.duration

    @property
    def interval(self) -> float:
        return min(max(self.duration / 60, 0.5), 15)

    @property
    def stall_limit(self) -> float:
        """How long a busy pod may produce nothing. A long prefill can take many seconds."""
        return min(max(self.duration / 2, 4), 120)

    def next_scrape_in(self, observed: float) -> float:
        """The interval, cut short to land on the end of the analysis."""
        ahead = [moment - observed for moment in (self.end, self.overtime_end) if moment > observed]
        return max(min([self.interval, *ahead]), self.interval / 10)

    def next_watch_in(self, watched: float) -> float:
        """Outside a step's time. Short at first, since traffic has just moved."""
        return min(max(watched / 4, 0.5), self.interval)


@dataclass(frozen=True)
class StepProgress:
    has_clients: bool
    is_over: bool
    """The step's time has been observed."""
    is_overtime_over: bool
    is_wait_over: bool
    """No more of clients' requests are waited for."""

    @classmethod
    def of(cls, evidence: Evidence, stage: Stage) -> Self:
        schedule, observed = Schedule.of(stage.options), evidence.observed_seconds
        has_clients = any(clients_in_step(side) for side in (evidence.stable, evidence.target))
        are_few = has_clients and evidence.target.clients.requests < _PLENTY
        # A short step on a busy machine may end before our own requests have been answered.
        ours = evidence.target.requests.synthetic
        is_early = 0 < ours < _FEWEST - evidence.target.clients.requests
        overtime_end = schedule.wait_end if is_early else schedule.overtime_end
        ends = (schedule.end, overtime_end, schedule.wait_end if are_few else overtime_end)
        return cls(has_clients, *(stage.mode.is_timed and observed > 0 and observed >= end for end in ends))


def clients_in_step(side: Side) -> int:
    requests = side.requests
    clients = (requests.answered + requests.refused or requests.finished) - requests.synthetic
    # In the metrics, ours that are under way or just over cannot be told from clients'.
    return clients if side.kinds or clients > 0.05 * requests.synthetic + 2 * bool(requests.synthetic) else 0
