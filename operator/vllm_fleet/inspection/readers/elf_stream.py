"""A file that goes by once, of which only some ranges are kept."""

from collections.abc import Callable, Iterable
from typing import BinaryIO

PAGE_SIZE = 256 << 10


class DamageError(Exception):
    """The file is not what its own headers say. The message goes into `Library.damage`."""


def overlap(first: range, second: range) -> bool:
    return max(first.start, second.start) < min(first.stop, second.stop)


class SparseFile:
    """Reads forward on demand and shows each page to `watch`. It can go back only to what it keeps."""

    def __init__(self, stream: BinaryIO, size: int, watch: Callable[[int, bytes], None]) -> None:
        self.size = size
        """As declared, until the stream ends sooner."""
        self._stream = stream
        self._watch = watch
        self._position = 0
        self._wanted: list[range] = []
        self._pages: dict[int, bytes] = {}

    def keep_only(self, ranges: Iterable[range]) -> None:
        self._wanted = list(ranges)
        self._pages = {start: page for start, page in self._pages.items() if self._is_wanted(start)}

    def read(self, span: range, what: str) -> bytes:
        self._wanted.append(span)
        self.advance_to(span.stop, what)
        parts = []
        for start in range(span.start - span.start % PAGE_SIZE, span.stop, PAGE_SIZE) if span else ():
            if start not in self._pages:
                raise DamageError(f"its {what} cannot be reached in one pass within the memory limit")
            parts.append(self._pages[start][max(span.start - start, 0) : span.stop - start])
        return b"".join(parts)

    def advance_to(self, end: int, what: str) -> None:
        while self._position < end <= self.size:
            start = self._position
            page = self._next_page()
            if self._is_wanted(start):
                self._pages[start] = page
            self._watch(start, page)
        if end > self.size:
            raise DamageError(f"the file ends at byte {self.size}, before the end of its {what}")

    def _next_page(self) -> bytes:
        end = min(self._position + PAGE_SIZE, self.size)
        parts = []
        while self._position < end:
            parts.append(self._stream.read(end - self._position))
            if not parts[-1]:
                self.size = self._position
                break
            self._position += len(parts[-1])
        return b"".join(parts)

    def _is_wanted(self, start: int) -> bool:
        page = range(start, start + PAGE_SIZE)
        return any(overlap(page, span) for span in self._wanted)
