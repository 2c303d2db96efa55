"""Trimmed records by name, with one optional index."""

import logging
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

logger = logging.getLogger(__name__)

T = TypeVar("T")
Key = tuple[str | None, str]  # Namespace and name.


class Store(Generic[T]):
    def __init__(
        self, on_change: Callable[[T | None, T | None], None], index: Callable[[T], Hashable] | None
    ) -> None:
        self.records: dict[Key, T] = {}
        self._on_change = on_change
        self._index = index
        self._buckets: dict[Hashable, dict[Key, T]] = {}

    def indexed(self, value: Hashable) -> list[T]:
        return list(self._buckets.get(value, {}).values())

    def put(self, key: Key, new: T | None) -> None:
        """Set a record, or remove it with None, and announce any difference."""
        old = self.records.get(key)
        if new == old:
            return
        try:
            self._reindex(key, old, new)
            if new is None:
                del self.records[key]
            else:
                self.records[key] = new
            self._on_change(old, new)
        except Exception:
            logger.exception("Failed to handle a change of %s", "/".join(filter(None, key)))

    def _reindex(self, key: Key, old: T | None, new: T | None) -> None:
        if self._index is None:
            return
        if new is not None:
            self._buckets.setdefault(self._index(new), {})[key] = new
        if old is not None and (new is None or self._index(old) != self._index(new)):
            bucket = self._buckets[self._index(old)]
            del bucket[key]
            if not bucket:
                del self._buckets[self._index(old)]
