"""How the checks send their requests."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
Item = TypeVar("Item")

ATTEMPTS = 3
"""A failure now and then may be the network's, or one that the old build has too."""

_AT_ONCE = 4


async def together(*requests: Awaitable[T]) -> list[T]:
    """Like `asyncio.gather`, but a failure leaves no request running."""
    tasks = [asyncio.ensure_future(request) for request in requests]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def in_batches(request: Callable[[Item], Awaitable[T]], items: Sequence[Item]) -> list[T]:
    """So few at a time that a serving pod's clients do not notice."""
    results: list[T] = []
    for start in range(0, len(items), _AT_ONCE):
        results += await together(*map(request, items[start : start + _AT_ONCE]))
    return results
