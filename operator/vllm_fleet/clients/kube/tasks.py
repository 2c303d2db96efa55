"""Runs loops side by side, and leaves none of them behind."""

import asyncio
from collections.abc import Coroutine

_INSIST_SECONDS = 0.1


async def together(*loops: Coroutine[None, None, object]) -> None:
    """Until one ends or fails."""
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
