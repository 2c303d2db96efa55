"""Reads the numbers back out of a check's figures, which status holds as text."""

import math
import re

from vllm_fleet.api.checks import Check

# What follows "at load" or "of" says under which conditions it was measured.
_FIGURE = re.compile(r"(\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?) ?([^\d]*?)(?: (?:at load|of) -?[\d.]+)?")
_SCALED = {"ms": (0.001, "s")}


def quantity(figure: str | None) -> tuple[float, str] | None:
    """The amount and its unit. None for a range, such as a percentile between two buckets, and for words."""
    if not (match := _FIGURE.fullmatch(figure or "")):
        return None
    scale, unit = _SCALED.get(match[2], (1, match[2]))
    amount = float(match[1].replace(",", "")) * scale
    return (amount, unit) if math.isfinite(amount) else None


def old_and_new(check: Check) -> tuple[float, float] | None:
    old, new = quantity(check.stable), quantity(check.target)
    return (old[0], new[0]) if old and new and old[1] == new[1] else None
