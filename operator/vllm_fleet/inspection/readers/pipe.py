"""Hands chunks from the event loop, which downloads, to a thread, which unpacks."""

import asyncio
import queue
from collections.abc import AsyncIterator, Iterator
from typing import Self

from vllm_fleet.inspection.readers.errors import ScanError

CHUNKS_AHEAD = 8


class Pipe:
    """Enter it in the loop, and iterate in the thread. Leaving it wakes a thread that still waits."""

    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        self._chunks = chunks
        self._queue: queue.SimpleQueue[bytes | Exception | None] = queue.SimpleQueue()
        self._room = asyncio.Semaphore(CHUNKS_AHEAD)
        self._loop = asyncio.get_running_loop()

    async def __aenter__(self) -> Self:
        self._filling = asyncio.create_task(self._fill())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._queue.put(ScanError("the scan was cancelled"))
        self._filling.cancel()
        await asyncio.gather(self._filling, return_exceptions=True)

    def __iter__(self) -> Iterator[bytes]:
        while (item := self._queue.get()) is not None:
            if isinstance(item, Exception):
                raise item
            self._loop.call_soon_threadsafe(self._room.release)
            yield item

    async def _fill(self) -> None:
        try:
            async for chunk in self._chunks:
                await self._room.acquire()
                self._queue.put(chunk)
            self._queue.put(None)
        except Exception as error:
            self._queue.put(error)
