"""Confidence bounds. Those that can fail a build hold for any number of looks."""

import math
from dataclasses import dataclass

FAR_APART = 3.3  # Standard errors.
FEW_LOOKS = 2.5
ONE_LOOK = 1.645  # Standard errors, for 95 % on one side.
MORE_OFTEN = 0.6  # Of the pairs that differ. Well over a half, since many differences are looked for.
SURE = 200  # Odds that chance reaches in 0.5 % of cases.

_ODDS_RATIOS = (1.25, 2, 4, 8)


def any_look(samples: int, false_alarms: float) -> float:
    """The standard errors that a running mean ever strays with that chance: Robbins' normal mixture."""
    return math.sqrt((1 + 1 / samples) * (math.log(1 + samples) - 2 * math.log(2 * false_alarms)))


@dataclass(frozen=True)
class Share:
    """How many of some requests were bad."""

    bad: float
    total: float

    @property
    def rate(self) -> float:
        return self.bad / self.total if self.total else 0

    def __add__(self, other: "Share") -> "Share":
        return Share(self.bad + other.bad, self.total + other.total)

    def odds_above(self, limit: float) -> float:
        """A mixture of likelihood ratios, which by Ville's inequality seldom grows large by chance."""
        if self.rate <= limit:
            return 0
        if limit == 0:
            return math.inf
        logs = [
            self.bad * math.log(odds) - self.total * math.log1p(limit * (odds - 1)) for odds in _ODDS_RATIOS
        ]
        return sum(math.exp(min(log, 50)) for log in logs) / len(logs)

    def surely_above(self, limit: float) -> bool:
        return self.odds_above(limit) >= SURE

    def likely_above(self, limit: float) -> bool:
        return self.rate > limit and self._deviance(limit) > ONE_LOOK**2

    def likely_below(self, limit: float) -> bool:
        if limit >= 1:
            return self.total > 0
        return self.total > 0 and self.rate < limit and self._deviance(limit) > FEW_LOOKS**2

    def likely_worse_than(self, other: "Share", errors: float = FEW_LOOKS) -> bool:
        pooled = (self + other).rate
        return self.rate > other.rate and self._deviance(pooled) + other._deviance(pooled) > errors**2

    def chance_beside(self, other: "Share") -> float:
        """That so many of the bad ones would fall here if both were alike: Fisher's exact test."""
        both = self + other
        return sum(
            math.exp(
                _ways(self.total, bad) + _ways(other.total, both.bad - bad) - _ways(both.total, both.bad)
            )
            for bad in range(round(self.bad), round(min(self.total, both.bad)) + 1)
        )

    def _deviance(self, rate: float) -> float:
        """Twice the log likelihood ratio against that rate: about the square of a z-score."""
        outcomes = ((self.bad, rate), (self.total - self.bad, 1 - rate))
        return 2 * sum(
            count * math.log(count / (self.total * chance)) if chance > 0 else math.inf
            for count, chance in outcomes
            if count > 0
        )


def _ways(among: float, chosen: float) -> float:
    """The logarithm of the binomial coefficient."""
    return math.lgamma(among + 1) - math.lgamma(chosen + 1) - math.lgamma(among - chosen + 1)
