"""Tells a process that is stuck from one that only waits for the API server."""

import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from vllm_fleet.clients.kube.informer import Informer

K = TypeVar("K")
R = TypeVar("R")

# Every request has a deadline, and a quiet watch reconnects, well within this.
STUCK_SECONDS = 300.0


class Watchdog:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.caches: list[Informer[Any]] = []
        self._clock = clock
        self._running: dict[str, float] = {}
        self._last_moved: dict[Informer[Any], tuple[int, float]] = {}

    @contextmanager
    def watching(self, task: str) -> Iterator[None]:
        self._running[task] = self._clock()
        try:
            yield
        finally:
            del self._running[task]

    def watched(self, work: Callable[[K], Awaitable[R]]) -> Callable[[K], Awaitable[R]]:
        async def run(key: K) -> R:
            with self.watching(f"the reconcile of {key}"):
                return await work(key)

        return run

    def problem(self) -> str | None:
        """What is stuck, if anything. A watch that fails and tries again is moving."""
        now = self._clock()
        for cache in self.caches:
            turns, since = self._last_moved.get(cache, (None, now))
            if turns != cache.turns:
                self._last_moved[cache] = (cache.turns, now)
            elif now - since > STUCK_SECONDS:
                return f"the watch of {cache.resource.plural} has not moved for {now - since:.0f} s"
        for task, since in self._running.items():
            if now - since > STUCK_SECONDS:
                return f"{task} has run for {now - since:.0f} s"
        return None
