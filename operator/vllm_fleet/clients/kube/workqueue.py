"""The queue between the watches and the reconcile loop."""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from vllm_fleet.clients.kube.errors import Conflict, KubeError
from vllm_fleet.clients.kube.tasks import backoff

logger = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)

FIRST_RETRY_SECONDS = 0.5
FIRST_CONFLICT_RETRY_SECONDS = 0.02  # The watch is usually just about to deliver the newer object.
LONGEST_RETRY_SECONDS = 60.0
STARVATION_LIMIT = 100


class WorkQueue(Generic[K]):
    """Runs each key once at a time, and once more if it was added meanwhile.

    A key that can wait runs when no other is ready, or else now and then, so that it cannot starve.
    """

    def __init__(self) -> None:
        self._ready: asyncio.Queue[None] = asyncio.Queue()  # One for each key in a lane.
        self._high_priority: OrderedDict[K, None] = OrderedDict()
        self._low_priority: OrderedDict[K, None] = OrderedDict()
        self._passed_over = 0
        self._can_wait: set[K] = set()
        self._due_since: dict[K, float] = {}
        self._running: set[K] = set()
        # With when each is due: uvloop's handle does not say, if that is under a millisecond away.
        self._timers: dict[K, tuple[float, asyncio.Handle]] = {}
        self._failures: dict[K, int] = {}
        self.on_wait: Callable[[float], None] = lambda _: None
        """Hears for how many seconds each key was due before its work began."""

    @property
    def depth(self) -> int:
        """How many keys are due and waiting."""
        return len(self._due_since)

    def add(self, key: K, *, can_wait: bool = False) -> None:
        if key not in self._due_since:
            self._due_since[key] = time.monotonic()
            if can_wait:
                self._can_wait.add(key)
            if key not in self._running:
                self._enqueue(key)
        elif not can_wait:
            self._can_wait.discard(key)
            if key in self._low_priority:
                self._high_priority[key] = self._low_priority.pop(key)

    def add_after(self, key: K, seconds: float) -> None:
        """Add the key later. Of several timers for one key, only the earliest is kept."""
        loop = asyncio.get_running_loop()
        due = loop.time() + seconds
        if key in self._timers:
            already_due, timer = self._timers[key]
            if already_due <= due:
                return
            timer.cancel()
        self._timers[key] = due, loop.call_at(due, self._fire, key)

    async def run(self, work: Callable[[K], Awaitable[float | None]], *, workers: int) -> None:
        """Work until cancelled. `work` may return the seconds after which it wants the key again."""
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(workers):
                    group.create_task(self._serve(work))
        finally:
            for _, timer in self._timers.values():
                timer.cancel()
            self._timers.clear()

    def _enqueue(self, key: K) -> None:
        (self._low_priority if key in self._can_wait else self._high_priority)[key] = None
        self._ready.put_nowait(None)

    def _next(self) -> K:
        if self._high_priority and not (self._low_priority and self._passed_over >= STARVATION_LIMIT):
            self._passed_over += bool(self._low_priority)
            return self._high_priority.popitem(last=False)[0]
        self._passed_over = 0
        return self._low_priority.popitem(last=False)[0]

    def _fire(self, key: K) -> None:
        del self._timers[key]
        self.add(key)

    async def _serve(self, work: Callable[[K], Awaitable[float | None]]) -> None:
        while True:
            await self._ready.get()
            key = self._next()
            self._can_wait.discard(key)
            self.on_wait(time.monotonic() - self._due_since.pop(key))
            self._running.add(key)
            try:
                delay = await work(key)
                self._failures.pop(key, None)
            except Exception as error:
                delay = self._retry_delay(key, error)
            finally:
                self._running.remove(key)
                if key in self._due_since:
                    self._enqueue(key)
            if delay is not None:
                self.add_after(key, delay)
            await asyncio.sleep(0)  # Work that only reads caches never yields, and would starve the watches.

    def _retry_delay(self, key: K, error: Exception) -> float:
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        if isinstance(error, Conflict):
            logger.debug("%s changed meanwhile, will retry: %s", key, error)
            return backoff(failures, first=FIRST_CONFLICT_RETRY_SECONDS, longest=LONGEST_RETRY_SECONDS)
        delay = backoff(failures, first=FIRST_RETRY_SECONDS, longest=LONGEST_RETRY_SECONDS)
        traceback = None if isinstance(error, KubeError) else error  # Only our own bugs need one.
        logger.error("%s failed, will retry in %.1f s: %s", key, delay, error, exc_info=traceback)
        return delay
