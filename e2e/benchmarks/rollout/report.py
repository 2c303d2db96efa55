"""The figures as Markdown tables, and the targets that they must meet."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from e2e.benchmarks.rollout.delays import Cause
from e2e.framework.load import Counts

LEAST_REQUESTS = 2000
LEAST_STEPS = 30
MEDIAN_DELAY_SECONDS = 1.0


@dataclass(frozen=True)
class Figures:
    fleet: Counts
    others: Mapping[str, Counts]
    operator: Mapping[Cause, Sequence[float]]
    deployment_controller: Sequence[float]

    @property
    def steps(self) -> list[float]:
        return [delay for delays in self.operator.values() for delay in delays]


def tables(figures: Figures) -> Iterator[str]:
    requests = {"VLLMDeployment": figures.fleet, **figures.others}
    yield "| Image change of | Requests | On reused connections | Longest stream | Lost |"
    yield "|---|---|---|---|---|"
    for label, counts in requests.items():
        longest = f"{counts.longest_stream:.1f} s"
        yield f"| {label} | {counts.sent:,} | {counts.reused:,} | {longest} | {counts.lost} |"
    yield ""
    for label, counts in requests.items():
        yield from (f"{label}: {number} x {cause}" for cause, number in counts.causes.most_common())

    delays = {
        **{f"Operator: {cause.lower()}": values for cause, values in figures.operator.items()},
        "Operator: all steps": figures.steps,
        f"Deployment controller: {Cause.POD.lower()}": figures.deployment_controller,
    }
    yardstick = median(figures.deployment_controller)
    yield ""
    yield "| Delay | Steps | Median | p95 | Median over the Deployment controller's |"
    yield "|---|---|---|---|---|"
    for label, values in delays.items():
        middle = median(values)
        spread = f"{middle * 1000:.0f} ms | {_p95(values) * 1000:.0f} ms"
        yield f"| {label} | {len(values)} | {spread} | {middle / yardstick:.1f} |"


def targets(figures: Figures) -> dict[str, bool]:
    """Each target, and whether it was met."""
    fleet, steps = figures.fleet, figures.steps
    return {
        f"no request lost of at least {LEAST_REQUESTS:,}": fleet.whole == fleet.sent >= LEAST_REQUESTS,
        f"a median delay under {MEDIAN_DELAY_SECONDS:g} s over at least {LEAST_STEPS} steps": (
            len(steps) >= LEAST_STEPS and median(steps) < MEDIAN_DELAY_SECONDS
        ),
    }


def _p95(values: Sequence[float]) -> float:
    """By nearest rank, so that it is a delay that was seen."""
    return sorted(values)[math.ceil(0.95 * len(values)) - 1]
