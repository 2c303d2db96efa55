"""Backs off from a registry that answers 429."""

import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from vllm_fleet.clients.registry.errors import RegistryUnavailable
from vllm_fleet.util.cache import Clock, ExpiringCache

Sleep = Callable[[float], Awaitable[None]]

SHORT_WAIT_SECONDS = 5.0
LONGEST_GUESS_SECONDS = 300.0
LONGEST_WAIT_SECONDS = 6 * 3600.0  # Docker Hub's window. A stray header must not block a registry for ever.


class Throttle:
    def __init__(self, clock: Clock, sleep: Sleep) -> None:
        self._clock = clock
        self._sleep = sleep
        self._blocks: ExpiringCache[tuple[float, int]] = ExpiringCache(256, clock)  # Until when, how often.

    async def wait(self, registry: str) -> None:
        """Sit out a short block, and fail at once on a long one."""
        while (remaining := self._remaining(registry)) > 0:
            if remaining > SHORT_WAIT_SECONDS:
                raise self.refusal(registry)
            await self._sleep(remaining)

    def block(self, registry: str, retry_after: str | None) -> None:
        until, strikes = self._blocks.get(registry) or (0.0, 0)
        asked = _seconds(retry_after or "")
        seconds = min(2.0 ** min(strikes, 16), LONGEST_GUESS_SECONDS) if asked is None else asked
        now = self._clock()
        until = max(until, now + min(seconds, LONGEST_WAIT_SECONDS))
        self._blocks.put(registry, (until, strikes + 1), until - now + LONGEST_GUESS_SECONDS)

    def refusal(self, registry: str) -> RegistryUnavailable:
        # The wait is not in the message, which would otherwise rewrite a status at every attempt.
        return RegistryUnavailable(
            f"{registry} is limiting our requests (HTTP 429)",
            retry_after=max(math.ceil(self._remaining(registry)), 1),
            fix="Wait, add a pull Secret to get a higher limit, or configure a mirror.",
        )

    def _remaining(self, registry: str) -> float:
        block = self._blocks.get(registry)
        return block[0] - self._clock() if block else 0.0


def _seconds(retry_after: str) -> float | None:
    if retry_after.isdecimal():
        return float(retry_after)
    with suppress(OverflowError, TypeError, ValueError):
        return max((parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds(), 0.0)
    return None
