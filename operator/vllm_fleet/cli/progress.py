"""A scan's progress, on standard error."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich import progress as bars
from rich.console import Console
from rich.filesize import decimal

from vllm_fleet.cli.terminal import printable
from vllm_fleet.inspection.readers.progress import ScanProgress

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def showing(title: str) -> Iterator[ScanProgress]:
    if not sys.stderr.isatty():
        yield Lines(printable(title))
        return
    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.DownloadColumn(),
        bars.TransferSpeedColumn(),
        bars.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as display:
        yield _Bar(display, printable(title))


class _Bar:
    def __init__(self, display: bars.Progress, title: str) -> None:
        self._display, self._task = display, display.add_task(title, total=None)

    def begin(self, total_bytes: int) -> None:
        self._display.update(self._task, total=total_bytes)

    def advance(self, n: int) -> None:
        self._display.advance(self._task, n)


class Lines:
    """For a log. A short scan prints nothing."""

    def __init__(self, title: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._title, self._clock, self._lock = title, clock, threading.Lock()
        self.begin(0)

    def begin(self, total_bytes: int) -> None:
        self._total, self._done = total_bytes, 0
        self._started = self._printed = self._clock()

    def advance(self, n: int) -> None:
        with self._lock:
            self._done += n
            now = self._clock()
            if not self._done or now - self._printed < _SECONDS_BETWEEN_LINES:
                return
            self._printed = now
            left = round((now - self._started) * max(self._total - self._done, 0) / self._done)
            amount = f"{decimal(self._done)} of {decimal(self._total)}"
            print(f"{self._title}: {amount}, {timedelta(seconds=left)} left", file=sys.stderr, flush=True)
