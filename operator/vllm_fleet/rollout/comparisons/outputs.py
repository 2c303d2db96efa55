"""Whether two builds compute the same model. docs/reference/benchmarks.md explains the limits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from vllm_fleet.api.checks import Check, Result, amounts
from vllm_fleet.util.text import percent

OUTPUTS = "outputs"
GENERATION = "generation"

Vector = Sequence[float]


@dataclass(frozen=True)
class Scale:
    """How far above the noise outputs may move. Limits add to the noise, which is often exactly zero."""

    unit: str
    rounding: float
    """The most that other kernels or another dtype explain."""
    quantization: float
    """The most that another quantization explains."""

    def show(self, figure: float) -> str:
        return f"{percent(figure)} of tokens" if self is _TOKENS else f"{figure:.3f} {self.unit}"


_LOGPROBS = Scale("nats", rounding=0.1, quantization=0.6)
_TOKENS = Scale("tokens", rounding=0.15, quantization=0.4)
_LOGITS = Scale("nats", rounding=0.15, quantization=0.6)
_VECTORS = Scale("of a vector's length", rounding=0.1, quantization=0.4)
# Beyond this, half precision rounds a probability to 0 or 1.
_CERTAINTY = 1e-3


@dataclass(frozen=True)
class Tolerance:
    max_logprob_difference: float | None = None
    requantized: bool = False
    """The spec changed the quantization on purpose."""


@dataclass(frozen=True)
class Choice:
    """The token that a build finds likeliest at some place in a text."""

    token: int
    logprob: float | None


@dataclass(frozen=True)
class Noise:
    """How far a build differs from itself."""

    distance: float = 0.0
    other_tokens: float = 0.0


@dataclass(frozen=True)
class Difference:
    subject: str
    scale: Scale
    distance: float | None
    """None without logprobs."""
    other_tokens: float = 0.0
    """The share of places at which the two chose different tokens."""

    @property
    def as_noise(self) -> Noise:
        return Noise(self.distance or 0.0, self.other_tokens)


def between_choices(pairs: Sequence[tuple[Choice, Choice]]) -> Difference:
    """Each pair was chosen after the same tokens."""
    distances = [distance for pair in pairs if (distance := _logprob_distance(*pair)) is not None]
    return Difference(
        f"The choices of {len(pairs)} tokens",
        _LOGPROBS,
        fmean(distances) if distances else None,
        fmean(first.token != second.token for first, second in pairs),
    )


def between_vectors(old: Sequence[Vector], new: Sequence[Vector]) -> Difference:
    return Difference(f"The vectors of {len(old)} texts", _VECTORS, fmean(map(_relative_distance, old, new)))


def between_predictions(old: Sequence[Vector], new: Sequence[Vector]) -> Difference:
    """Scores or class probabilities. Log-odds keep apart those that are all close to 0 or 1."""
    sides = [[value for vector in side for value in vector] for side in (old, new)]
    if all(0 <= value <= 1 for side in sides for value in side):
        sides = [list(map(_log_odds, side)) for side in sides]
    distance = fmean(abs(first - second) for first, second in zip(*sides, strict=True))
    return Difference(f"The scores of {len(old)} texts", _LOGITS, distance)


def judge(name: str, difference: Difference, noise: Noise, tolerance: Tolerance) -> Check:
    """By the distance. The tokens alone decide where there is none, or where too many are others."""
    subject, scale = difference.subject, difference.scale
    limit = tolerance.max_logprob_difference if scale.unit == "nats" else None
    old, new = noise.distance, difference.distance
    wrong_tokens = difference.other_tokens > noise.other_tokens + _TOKENS.quantization
    if new is None or (wrong_tokens and not limit and new <= old + scale.quantization):
        scale, limit, old, new = _TOKENS, None, noise.other_tokens, difference.other_tokens

    allowed, damaged = old + (limit or scale.rounding), old + (limit or scale.quantization)
    found = f"{subject} differ by {scale.show(new)}"
    if new > damaged:
        result, message = Result.FAIL, f"{found}, above the limit of {scale.show(damaged)}."
    elif old > max(scale.quantization, limit or 0):
        result = Result.INCONCLUSIVE
        message = f"The old build differs from itself by {scale.show(old)}, too much to judge by."
    elif new <= allowed:
        result, message = Result.PASS, f"{found}, within the limit of {scale.show(allowed)}."
    else:
        result = Result.WARN if tolerance.requantized else Result.INCONCLUSIVE
        advice = "" if tolerance.requantized else " If that is meant, promote the rollout."
        message = (
            f"{found}: more than rounding explains ({scale.show(allowed)}), "
            f"as after a change of quantization.{advice}"
        )
    if difference.distance is None:
        message += " Logprobs are refused, so only the generated tokens were compared."
    both = amounts(old, new, 9 if scale is _TOKENS else 3)
    return Check(
        name=name,
        result=result,
        stable=scale.show(old),
        target=scale.show(new),
        amounts=both,
        message=message,
    )


def reshaped(old_sizes: Sequence[int], new_sizes: Sequence[int]) -> Check | None:
    for old, new in zip(old_sizes, new_sizes, strict=True):
        if old != new:
            return Check(
                name=OUTPUTS,
                result=Result.FAIL,
                stable=f"{old} values",
                target=f"{new} values",
                amounts=amounts(old, new),
                message="The same model gives results of another size.",
            )
    return None


def _logprob_distance(first: Choice, second: Choice) -> float | None:
    """For two different tokens, the least by which one of them must have moved. A near tie gives little."""
    if first.logprob is None or second.logprob is None:
        return None
    if first.token == second.token:
        return abs(first.logprob - second.logprob)
    return max(first.logprob - _runner_up(second.logprob), second.logprob - _runner_up(first.logprob))


def _runner_up(best: float) -> float:
    """The highest logprob that is left for any other token."""
    return min(best, math.log(max(-math.expm1(min(best, 0)), _CERTAINTY)))


def _relative_distance(reference: Vector, other: Vector) -> float:
    """Unlike the cosine, this also notices a build that stops normalising."""
    return math.dist(reference, other) / (math.hypot(*reference) or 1)


def _log_odds(probability: float) -> float:
    bounded = min(max(probability, _CERTAINTY**2), 1 - _CERTAINTY)
    return math.log(bounded / (1 - bounded))
