"""What verification and analysis found, old beside new."""

import math
from enum import StrEnum

from pydantic import Field

from vllm_fleet.api.base import Model


class Result(StrEnum):
    PASS = "Pass"
    FAIL = "Fail"
    INCONCLUSIVE = "Inconclusive"
    ERROR = "Error"
    WARN = "Warn"
    SKIPPED = "Skipped"
    RUNNING = "Running"


class Check(Model):
    name: str
    """What was checked."""
    result: Result
    """Fail rolls back, Inconclusive pauses, and Error holds until the check can be made."""
    stable: str | None = None
    """The old revision's figure."""
    target: str | None = None
    """The new revision's figure."""
    amounts: list[float] | None = Field(default=None, min_length=2, max_length=2)
    """The old and the new figure as numbers in one unit. Absent unless both are numbers, and one is not 0."""
    message: str = ""
    """How the result follows from the figures."""
    node: str | None = None
    """On a failure, the node that may be its cause instead of the build."""
    is_cure: bool | None = None
    """True if the builds differ because the old one computes garbage."""


def amounts(old: float | None, new: float | None, places: int = 9) -> list[float] | None:
    """Short, since a migration's status holds those of every deployment."""
    if old is None or new is None or not math.isfinite(old + new):
        return None
    both = [float(f"{round(each, places):.3g}") for each in (old, new)]
    return both if any(both) else None
