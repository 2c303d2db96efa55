"""Scans an image's layers as they stream from its registry."""

import asyncio
import queue
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from vllm_fleet.clients.registry.client import RegistryClient
from vllm_fleet.clients.registry.credentials import Keychain
from vllm_fleet.clients.registry.documents import Layer
from vllm_fleet.clients.registry.downloads import Timeouts, download
from vllm_fleet.clients.registry.errors import RegistryError
from vllm_fleet.clients.registry.repository import Repository
from vllm_fleet.clients.registry.settings import RegistrySettings
from vllm_fleet.compat.images.reference import ImageReference
from vllm_fleet.inspection.checks.records import Tree
from vllm_fleet.inspection.readers import limits
from vllm_fleet.inspection.readers.cache import LayerCache
from vllm_fleet.inspection.readers.errors import ScanError, naming
from vllm_fleet.inspection.readers.layers import Budget, changes_in, read_layer
from vllm_fleet.inspection.readers.overlay import Overlay
from vllm_fleet.inspection.readers.progress import NO_PROGRESS, ScanProgress

LAYERS_AT_ONCE = 2

_TIMEOUTS = Timeouts()

CHUNKS_AHEAD = 8


@dataclass(frozen=True)
class ScannedImage:
    digest: str
    """The top-level digest: the index's, if there is one."""
    cpu: str
    tree: Tree


async def scan_image(
    reference: ImageReference,
    keychain: Keychain,
    settings: RegistrySettings,
    *,
    cpu: str | None = None,
    cache_dir: Path | None = None,
    progress: ScanProgress = NO_PROGRESS,
    timeouts: Timeouts = _TIMEOUTS,
) -> ScannedImage:
    """Raises a RegistryError if the manifest cannot be had, and a ScanError for anything after that."""
    with naming(str(reference)):
        async with RegistryClient() as client:
            platform = await client.platform(reference, keychain, settings, cpu)
            _check_manifest(platform.layers)
            scan = _Scan(platform.repository, LayerCache(cache_dir), progress, timeouts)
            listings = await scan.listings(platform.layers)
        overlay = Overlay()
        for layer in platform.layers:
            with naming(f"layer {layer.digest}"):
                overlay.apply(changes_in(listings[layer.digest]))
        env = dict(variable.partition("=")[::2] for variable in platform.config["config"]["Env"])
        return ScannedImage(platform.digest, platform.cpu, Tree(overlay.entries(), env))


def _check_manifest(layers: Sequence[Layer]) -> None:
    limits.LAYERS.check(len(layers))
    limits.COMPRESSED.check(sum(layer.size for layer in layers))
    if any(layer.media_type.endswith("+encrypted") for layer in layers):
        raise ScanError("its layers are encrypted")


class Pipe:
    """Hands chunks from the event loop, which downloads, to a thread, which unpacks.

    Enter it in the loop, and iterate in the thread. Leaving it wakes a thread that still waits.
    """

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


@dataclass(frozen=True)
class _Scan:
    repository: Repository
    cache: LayerCache
    progress: ScanProgress
    timeouts: Timeouts
    budget: Budget = field(default_factory=Budget)

    async def listings(self, layers: Sequence[Layer]) -> dict[str, bytes]:
        distinct = {layer.digest: layer for layer in layers}
        found = {digest: listing for digest in distinct if (listing := self.cache.get(digest)) is not None}
        # The largest goes first, or it would be left to finish alone.
        missing = sorted(
            (distinct[digest] for digest in distinct.keys() - found), key=lambda layer: layer.size
        )
        self.cache.prune(time.time())
        self.progress.begin(sum(layer.size for layer in missing))

        async def work() -> None:
            while missing:
                layer = missing.pop()
                found[layer.digest] = await self._read(layer)

        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(LAYERS_AT_ONCE):
                    group.create_task(work())
        except* ScanError as errors:
            raise errors.exceptions[0] from None
        finally:
            self.budget.is_cancelled = True
        return found

    async def _read(self, layer: Layer) -> bytes:
        with naming(f"layer {layer.digest}"):
            async with (
                aclosing(download(self.repository, layer, self.timeouts)) as chunks,
                Pipe(chunks) as pipe,
            ):
                listing = await asyncio.to_thread(read_layer, layer, self._reported(pipe), self.budget)
        self.cache.put(layer.digest, listing)
        return listing

    def _reported(self, pipe: Pipe) -> Iterator[bytes]:
        try:
            for chunk in pipe:
                self.progress.advance(len(chunk))
                yield chunk
        except RegistryError as error:
            raise ScanError(f"{error}. {error.fix}") from None
