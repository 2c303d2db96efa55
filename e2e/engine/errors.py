"""Picks the requests that the LAB_ERROR knobs make fail."""

import asyncio
from collections.abc import Collection

from e2e.engine.knobs import ErrorKind, Feature, Knobs
from e2e.engine.tokenizer import decode, encode


class Errors:
    def __init__(self, knobs: Knobs) -> None:
        self._knobs = knobs
        self._rate = float(bool(knobs.error_kind)) if knobs.error_rate is None else knobs.error_rate
        self._trigger = decode(encode(knobs.error_trigger))
        self._begins_at = 0.0
        self._matched = self._exposed = self._failed = 0

    def start(self) -> None:
        self._begins_at = asyncio.get_running_loop().time() + self._knobs.error_after_seconds

    def draw(self, prompt: list[int], model: str, features: Collection[Feature]) -> ErrorKind | None:
        """Failures are evenly spaced rather than random, so that a test gets the rate it asked for."""
        knobs = self._knobs
        if not self._rate or not self._matches(prompt, model, features):
            return None
        self._matched += 1
        if self._matched <= knobs.error_after_requests or asyncio.get_running_loop().time() < self._begins_at:
            return None
        self._exposed += 1
        if self._failed in (int(self._exposed * self._rate), knobs.error_limit):
            return None
        self._failed += 1
        return knobs.error_kind or (ErrorKind.INTERNAL if self._failed % 2 else ErrorKind.MIDWAY)

    def _matches(self, prompt: list[int], model: str, features: Collection[Feature]) -> bool:
        return (
            self._knobs.error_model in ("", model)
            and self._knobs.error_feature in (None, *features)
            and self._trigger in decode(prompt)
        )
