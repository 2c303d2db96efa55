"""A small bounded cache."""

import math
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

V = TypeVar("V")

Clock = Callable[[], float]


class ExpiringCache(Generic[V]):
    """Forgets an entry when its time is up, or when it is the least recently used of too many."""

    def __init__(self, capacity: int, clock: Clock = lambda: 0) -> None:
        """Without a clock, nothing expires."""
        self._capacity = capacity
        self._clock = clock
        self._entries: dict[Hashable, tuple[V, float]] = {}

    def get(self, key: Hashable) -> V | None:
        entry = self._entries.pop(key, None)
        if entry is None or self._clock() >= entry[1]:
            return None
        self._entries[key] = entry
        return entry[0]

    def put(self, key: Hashable, value: V, seconds: float = math.inf) -> None:
        self.discard(key)
        self._entries[key] = value, self._clock() + seconds
        if len(self._entries) > self._capacity:
            del self._entries[next(iter(self._entries))]

    def discard(self, key: Hashable) -> None:
        self._entries.pop(key, None)

    def clear(self) -> None:
        self._entries.clear()
