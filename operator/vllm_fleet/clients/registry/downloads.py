"""Streams a layer, and takes it up again where a connection dropped or stalled."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass

import aiohttp

from vllm_fleet.clients.http import CHUNK_BYTES, HttpResponse
from vllm_fleet.clients.registry.documents import Layer
from vllm_fleet.clients.registry.errors import ImageInvalid, RegistryUnavailable
from vllm_fleet.clients.registry.repository import Repository
from vllm_fleet.clients.registry.transport import Sleep


@dataclass(frozen=True)
class Timeouts:
    stall_seconds: float = 30.0
    attempts: int = 5
    """In a row that bring nothing new."""
    longest_wait_seconds: float = 60.0
    sleep: Sleep = asyncio.sleep


async def download(repository: Repository, layer: Layer, timeouts: Timeouts) -> AsyncGenerator[bytes, None]:
    """Exactly `layer.size` bytes. The caller checks the digest, away from the event loop."""
    received = failures = 0
    while received < layer.size:
        try:
            async with aclosing(_attempt(repository, layer, received, timeouts.stall_seconds)) as chunks:
                async for chunk in chunks:
                    received, failures = received + len(chunk), 0
                    yield chunk
        except RegistryUnavailable as error:
            wait = error.retry_after or 2.0**failures / 2
            failures += 1
            if failures >= timeouts.attempts or wait > timeouts.longest_wait_seconds:
                error.args = (f"{error}, after {received:,} of {layer.size:,} bytes",)
                raise
            await timeouts.sleep(wait)


async def _attempt(
    repository: Repository, layer: Layer, start: int, stall_seconds: float
) -> AsyncGenerator[bytes, None]:
    try:
        # From the registry again, since both its token and a storage service's signed URL expire.
        async with asyncio.timeout(stall_seconds):
            reply = await repository.open_blob(layer.digest, range(start, layer.size))
        assert reply.stream
        async with reply.stream as response:
            position = _first_byte(reply, start)
            if response.content_length is not None and position + response.content_length > layer.size:
                raise _wrong_size(position + response.content_length, layer)
            while True:
                async with asyncio.timeout(stall_seconds):
                    chunk = await response.content.read(CHUNK_BYTES)
                if not chunk:
                    break
                known, position = max(start - position, 0), position + len(chunk)
                if position > layer.size:
                    raise ImageInvalid(f"it is longer than the {layer.size:,} bytes in the manifest")
                if known < len(chunk):
                    yield chunk[known:]
            if position < layer.size and reply.status == 200 and response.content_length is not None:
                raise _wrong_size(position, layer)
            if position < layer.size:
                raise RegistryUnavailable("the download ended early")
    except TimeoutError:
        raise RegistryUnavailable(f"the download stalled for {stall_seconds:g} s") from None
    except (aiohttp.ClientError, OSError):
        raise RegistryUnavailable("the connection dropped") from None


def _first_byte(reply: HttpResponse, start: int) -> int:
    if reply.status == 200:  # The server ignores ranges.
        return 0
    if not reply.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
        raise RegistryUnavailable(f"{reply.url.host} sent another range than the one asked for")
    return start


def _wrong_size(size: int, layer: Layer) -> ImageInvalid:
    problem = "truncated" if size < layer.size else "too long"
    return ImageInvalid(
        f"it is {problem}: the registry has {size:,} bytes, and the manifest says {layer.size:,}"
    )
