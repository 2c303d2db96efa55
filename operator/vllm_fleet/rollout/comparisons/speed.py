"""Whether the new build is slower, from rounds in which both sides did the same work at the same time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, geometric_mean, stdev

from vllm_fleet.api.checks import Check, Result, amounts
from vllm_fleet.api.rollout import Thresholds
from vllm_fleet.util.text import duration, percent

TTFT = "benchmarkTTFT"
THROUGHPUT = "benchmarkThroughput"

FEWEST_ROUNDS = 3
# Student's t for a one-sided 99.5 %, by degrees of freedom. Between entries the larger value applies.
_T = {2: 9.925, 3: 5.841, 4: 4.604, 5: 4.032, 6: 3.707, 8: 3.355, 12: 3.055, 20: 2.845}
# The operator may be this much farther from one pod than from the other.
_NETWORK_SECONDS = 0.005


@dataclass(frozen=True)
class Timings:
    """The seconds that each side took in each round. A round is one sample: its requests share a batch."""

    stable: Sequence[float]
    target: Sequence[float]

    @property
    def means(self) -> tuple[float, float]:
        return geometric_mean(self.stable), geometric_mean(self.target)

    @property
    def is_within_network_delay(self) -> bool:
        old, new = self.means
        return new - old <= _NETWORK_SECONDS

    def increase(self) -> tuple[float, float, float]:
        """How much longer the new build takes: a lower bound, the estimate, and an upper bound."""
        ratios = [math.log(new / old) for old, new in zip(self.stable, self.target, strict=True)]
        t = _T[max(freedom for freedom in _T if freedom < len(ratios))]
        mean, margin = fmean(ratios), t * stdev(ratios) / math.sqrt(len(ratios))
        return math.expm1(mean - margin), math.expm1(mean), math.expm1(mean + margin)


@dataclass(frozen=True)
class Conditions:
    thresholds: Thresholds
    stable_gpu: str | None = None
    target_gpu: str | None = None
    advantage: str | None = None
    """Why the new build may look faster than it is."""
    handicap: str | None = None
    """Why it may look slower."""

    @property
    def excuse(self) -> str | None:
        """Why being slower does not condemn the new build."""
        other_card = self.stable_gpu and self.target_gpu and self.stable_gpu != self.target_gpu
        if other_card and self.thresholds.latency_across_gpu_models == "Warn":
            return f"The GPU changed from {self.stable_gpu} to {self.target_gpu}."
        return self.handicap


def is_settled(first: Timings, pace: Timings, thresholds: Thresholds) -> bool:
    """Whether more rounds are needless. Only a pass comes early, so that a failure is one test, not many."""
    limit = thresholds.max_latency_increase
    return (
        len(pace.stable) >= FEWEST_ROUNDS
        and pace.increase()[2] <= limit
        and (first.increase()[1] <= limit or first.is_within_network_delay)
    )


def first_token(timings: Timings, conditions: Conditions) -> Check:
    result, message = _verdict("The first token", timings.increase(), conditions)
    if result is not Result.PASS and timings.is_within_network_delay and not conditions.advantage:
        result = Result.PASS
        message = (
            f"The first token is at most {duration(_NETWORK_SECONDS)} later, which the network may explain."
        )
    old, new = map(duration, timings.means)
    return Check(
        name=TTFT, result=result, stable=old, target=new, amounts=amounts(*timings.means), message=message
    )


def throughput(pace: Timings, conditions: Conditions, *, unit: str) -> Check:
    """`pace` is the seconds that one request takes for each token or text."""
    result, message = _verdict(f"Each {unit}", pace.increase(), conditions)
    old, new = (f"{1 / mean:.1f} {unit}s/s" for mean in pace.means)
    both = amounts(1 / pace.means[0], 1 / pace.means[1])
    return Check(name=THROUGHPUT, result=result, stable=old, target=new, amounts=both, message=message)


def _verdict(
    subject: str, increase: tuple[float, float, float], conditions: Conditions
) -> tuple[Result, str]:
    lowest, estimate, _ = increase
    limit = conditions.thresholds.max_latency_increase
    found = f"{subject} takes {percent(abs(estimate))} {'more' if estimate > 0 else 'less'} time"
    if estimate <= limit and conditions.advantage:
        return Result.WARN, f"{found}, but that proves little. {conditions.advantage}"
    if estimate <= limit:
        return Result.PASS, f"{found}; up to {percent(limit)} more is allowed."
    found = f"{found}, above the {percent(limit)} allowed"
    # Not merely above zero: two healthy pods differ a little in every round alike.
    if lowest <= limit / 4:
        return Result.WARN, f"{found}, but the rounds vary too much to be sure. Raise benchmark.requests."
    if conditions.excuse:
        return Result.WARN, f"{found}. {conditions.excuse}"
    return Result.FAIL, f"{found} (at least {percent(lowest)}, with 99.5 % confidence)."
