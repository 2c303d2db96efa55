"""Running, waking, retrying and stopping the loops of a process."""

import asyncio
import random
import signal
from collections.abc import Coroutine
from contextlib import suppress

_INSIST_SECONDS = 0.1


def set_on_signals(stop: asyncio.Event) -> None:
    """A container's first process ignores a signal that it has no handler for."""
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)


def backoff(failures: int, *, first: float, longest: float) -> float:
    """Doubles with each failure in a row. The jitter keeps what failed together from retrying together."""
    return min(first * 2.0 ** min(failures - 1, 32), longest) * random.uniform(0.8, 1.0)


async def wait_for_event(event: asyncio.Event, seconds: float | None) -> bool:
    """Whether it is set. Not asyncio.wait_for(), which before Python 3.12 can swallow a cancellation."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


async def together(*loops: Coroutine[None, None, object]) -> None:
    """Until one ends or fails. It leaves none of them behind."""
    tasks = [asyncio.create_task(loop) for loop in loops]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        # More than once, since asyncio.wait_for() before Python 3.12 can swallow a cancellation.
        while running := [task for task in tasks if task.cancel()]:
            await asyncio.wait(running, timeout=_INSIST_SECONDS)
    for task in tasks:
        if not task.cancelled():
            task.result()
