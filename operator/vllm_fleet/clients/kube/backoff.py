"""Retry delays."""

import random


def backoff(failures: int, *, first: float, longest: float) -> float:
    """Doubles with each failure in a row. The jitter keeps what failed together from retrying together."""
    return min(first * 2.0 ** min(failures - 1, 32), longest) * random.uniform(0.8, 1.0)
