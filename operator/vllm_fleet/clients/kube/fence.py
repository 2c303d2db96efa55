"""Keeps a process's writes from leaving once its time as the leader is up."""

import asyncio
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from vllm_fleet.clients.kube.errors import NotLeader, Unreachable

# For how long the API server may still carry out a write whose answer we did not get.
DOUBT_SECONDS = 5.0


class Fence:
    """It reads the clock at each write, so it holds even if no other code has run since a freeze."""

    def __init__(self, until: float = math.inf, clock: Callable[[], float] = time.monotonic) -> None:
        self.until = until
        self._clock = clock
        self._in_flight = 0
        self._idle = asyncio.Event()
        self._idle.set()
        self._doubted_until = -math.inf

    @property
    def seconds_left(self) -> float:
        return self.until - self._clock()

    @property
    def is_settled(self) -> bool:
        """Whether no write of ours can still take effect."""
        return not self._in_flight and self._clock() >= self._doubted_until

    def close(self) -> None:
        self.until = -math.inf

    def check(self) -> None:
        if self.seconds_left <= 0:
            raise NotLeader("this replica does not lead, so it may not write")

    @contextmanager
    def writing(self) -> Iterator[None]:
        self.check()
        self._in_flight += 1
        self._idle.clear()
        try:
            yield
        except (Unreachable, asyncio.CancelledError):
            self._doubted_until = self._clock() + DOUBT_SECONDS
            raise
        finally:
            self._in_flight -= 1
            if not self._in_flight:
                self._idle.set()

    async def drained(self) -> None:
        await self._idle.wait()
