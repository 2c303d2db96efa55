"""How much slower the new build is at the same load.

A step of the engine costs a fixed time, plus some for each request in the batch, plus some for each token
prefilled. Load varies from scrape to scrape within a side, which shows those slopes; an analysis of
covariance then takes the difference in load between the sides out of the difference in latency.
"""

import math
from dataclasses import dataclass

from vllm_fleet.rollout.analysis.confidence import ONE_LOOK, any_look, student
from vllm_fleet.rollout.analysis.moments import Moments

_FALSE_ALARMS = 0.01  # For a build exactly at the limit. An equal one is far from it.
_MODEL_ERROR = 0.08  # The share of the correction that may be wrong, since no engine is quite linear.
_LEAST_NOISE = 0.005
_RIDGE = 1e-3


@dataclass(frozen=True)
class Slowdown:
    """New latency over old."""

    ratio: float
    at_least: float
    """Holds however often it is looked at."""
    at_most: float
    """Holds for one look."""


@dataclass(frozen=True)
class _Estimate:
    log_ratio: float
    error: float
    noises: tuple[float, float]


def slowdown(old: Moments, new: Moments, load_noise: float) -> Slowdown:
    """`load_noise` is the relative error of a sample's load."""
    raw = _unmatched(old, new)
    # Whatever the slopes, more load makes nothing faster, and twice the load at most doubles a step.
    gaps = (0, math.log(new.load / old.load), math.log((1 + new.work) / (1 + old.work)))
    floor, ceiling = raw.log_ratio - max(gaps), raw.log_ratio - min(gaps)

    freedom = old.samples + new.samples - 4
    sure = student(any_look(min(old.samples, new.samples), _FALSE_ALARMS), freedom)
    likely = student(ONE_LOOK, freedom)
    best, low, high = raw.log_ratio, floor - sure * raw.error, ceiling + likely * raw.error
    old, new = _by_precision(old, new)
    if matched := _matched(old, new):
        best = min(max(matched.log_ratio, floor), ceiling)
        correction = abs(raw.log_ratio - best)
        # Noise in the measured load flattens the slope, and so leaves part of the gap uncorrected.
        missed = min((correction + 0.05) * _noise_to_signal(old, new, load_noise), abs(gaps[1]))
        too_high, too_low = (missed, 0.0) if gaps[1] > 0 else (0.0, missed)
        low = max(low, best - sure * matched.error - _MODEL_ERROR * correction - too_high)
        high = min(high, best + likely * matched.error + too_low)
    return Slowdown(*(math.exp(min(value, 20)) for value in (best, low, high)))


def _by_precision(old: Moments, new: Moments) -> tuple[Moments, Moments]:
    """Lets the side that lies closer to the plane have more say in its slopes."""
    for _ in range(2):
        if fit := _matched(old, new):
            old, new = (
                side.scaled(1 / (noise + side.weight / side.samples * (_LEAST_NOISE * old.seconds) ** 2))
                for side, noise in zip((old, new), fit.noises, strict=True)
            )
    return old, new


def _matched(old: Moments, new: Moments) -> _Estimate | None:
    """Finds the ratio which, divided out of the new side's latency, puts both sides on one plane."""
    load_load = old.load_load + new.load_load + (old.weight + new.weight) * (_RIDGE * old.load) ** 2
    work_work = old.work_work + new.work_work + (old.weight + new.weight) * (_RIDGE * (1 + old.work)) ** 2
    load_work = old.load_work + new.load_work
    determinant = load_load * work_work - load_work**2
    if determinant <= 0:
        return None

    def solve(load: float, work: float) -> tuple[float, float]:
        return (
            (work_work * load - load_work * work) / determinant,
            (load_load * work - load_work * load) / determinant,
        )

    load_gap, work_gap = new.load - old.load, new.work - old.work
    by_load, by_work = solve(load_gap, work_gap)
    new_seconds = new.seconds - by_load * new.load_seconds - by_work * new.work_seconds
    old_seconds = old.seconds + by_load * old.load_seconds + by_work * old.work_seconds
    if min(new_seconds, old_seconds) <= 0:
        return None
    ratio = new_seconds / old_seconds

    slopes = solve(old.load_seconds + new.load_seconds / ratio, old.work_seconds + new.work_seconds / ratio)
    old_noise, new_noise = _noise(old, new, ratio, *slopes)
    variance = sum(
        noise * (1 / side.weight + _spread(side, by_load, by_work))
        for side, noise in ((old, old_noise), (new, new_noise))
    )
    return _Estimate(math.log(ratio), math.sqrt(variance) / old_seconds, (old_noise, new_noise))


def _unmatched(old: Moments, new: Moments) -> _Estimate:
    ratio = new.seconds / old.seconds
    old_noise, new_noise = _noise(old, new, ratio, 0, 0)
    error = math.sqrt(old_noise / old.weight + new_noise / new.weight) / old.seconds
    return _Estimate(math.log(ratio), error, (old_noise, new_noise))


def _noise(old: Moments, new: Moments, ratio: float, per_load: float, per_work: float) -> tuple[float, float]:
    """Each side's variance about the plane, per unit of weight and on the old side's scale."""

    def residual(side: Moments, scale: float) -> float:
        explained = per_load * side.load_seconds + per_work * side.work_seconds
        squares = side.seconds_seconds / scale**2 - 2 * explained / scale + _spread(side, per_load, per_work)
        return max(squares, 0) / (side.samples - 2)

    return residual(old, 1), residual(new, ratio)


def _spread(side: Moments, load: float, work: float) -> float:
    """The sum of squared deviations of a mix of load and work."""
    return max(0, load**2 * side.load_load + 2 * load * work * side.load_work + work**2 * side.work_work)


def _noise_to_signal(old: Moments, new: Moments, load_noise: float) -> float:
    noise = sum(side.weight * (load_noise * (side.load - 1)) ** 2 for side in (old, new))
    signal = old.load_load + new.load_load - noise
    return noise / signal if signal > 0 else math.inf
