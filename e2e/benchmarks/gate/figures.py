"""What was measured, and the ratios that follow from it."""

import math
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from statistics import mean, median, stdev

STANDARD_ERRORS = 3


class Label(StrEnum):
    NONE = "None"
    DO_NOTHING = "Do-nothing kopf"
    FIXED = "Fixed answer"
    OURS = "vllm-fleet"


@dataclass
class Samples:
    rounds: list[list[float]] = field(default_factory=list)
    """The seconds that each creation took."""
    cpu_ticks: Counter[str] = field(default_factory=Counter)
    mutated: int = 0

    @property
    def pods(self) -> int:
        return sum(map(len, self.rounds))

    def cpu_seconds_per_pod(self, process: str) -> float:
        return self.cpu_ticks[process] / os.sysconf("SC_CLK_TCK") / self.pods

    def percentile(self, percent: int) -> float:
        """By nearest rank, so that it is a time that was seen."""
        ordered = sorted(seconds for turn in self.rounds for seconds in turn)
        return ordered[math.ceil(percent * len(ordered) / 100) - 1]


@dataclass(frozen=True)
class Race:
    nodes: int
    clients: int
    samples: Mapping[Label, Samples]

    def ratio(self, percent: int, label: Label = Label.OURS) -> float:
        return self.samples[label].percentile(percent) / self.samples[Label.DO_NOTHING].percentile(percent)

    def ratios_by_round(self) -> list[float]:
        pairs = zip(self.samples[Label.OURS].rounds, self.samples[Label.DO_NOTHING].rounds, strict=True)
        return [median(ours) / median(yardstick) for ours, yardstick in pairs]


@dataclass(frozen=True)
class Growth:
    """How our median changes with the fleet. The do-nothing webhook knows no nodes, so it cancels drift."""

    factor: float
    noise: float

    @classmethod
    def between(cls, small: Race, large: Race) -> "Growth":
        before, after = small.ratios_by_round(), large.ratios_by_round()
        errors = (stdev(ratios) / mean(ratios) / math.sqrt(len(ratios)) for ratios in (before, after))
        return cls(mean(after) / mean(before), STANDARD_ERRORS * math.hypot(*errors))

    @property
    def is_noise(self) -> bool:
        return self.factor <= 1 + self.noise
