"""How a scan tells how far it is."""

from typing import Protocol


class ScanProgress(Protocol):
    def begin(self, total_bytes: int) -> None:
        """Called once, with what there is to read. Cached layers do not count."""

    def advance(self, n: int) -> None:
        """May be called from any thread."""


class NoProgress:
    def begin(self, total_bytes: int) -> None:
        pass

    def advance(self, n: int) -> None:
        pass


NO_PROGRESS = NoProgress()
