"""The times of an analysis, in seconds of observation."""

from dataclasses import dataclass
from typing import Self

from vllm_fleet.api.base import seconds
from vllm_fleet.api.rollout import Analyze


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
