"""Faults of a build or a node that only some requests meet."""

import asyncio
import random
import re
import zlib
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, replace

from e2e.engine.app import Api
from e2e.engine.asgi import ApiError, event
from tests.cluster.clients import TICKET


@dataclass(frozen=True)
class Call:
    container: object
    path: str
    body: bytes
    answer: Callable
    """Gives the response of a sound engine."""


def from_clients(call):
    """By its content, so that a copy meets the fault too."""
    return TICKET.encode() in call.body


def always(call):
    return True


def containing(text):
    return lambda call: text.encode() in call.body


def share(part):
    """The same requests on every pod."""
    return lambda call: from_clients(call) and zlib.crc32(call.body) < part * 2**32


def by_chance(part):
    return lambda call: from_clients(call) and random.random() < part


def once(condition=from_clients):
    """Once for each pod."""

    def is_first(call):
        mark = call.container.root / "has-failed"
        if is_due := condition(call) and not mark.exists():
            mark.touch()
        return is_due

    return is_first


@dataclass(frozen=True)
class Defect:
    effect: Callable
    when: Callable = from_clients


class DefectiveApi(Api):
    """A defect acts behind the API key and before the metrics, as one in vLLM would."""

    def __init__(self, container, defects):
        super().__init__(container.engine)
        self._container, self._defects = container, defects

    async def _route(self, method, path, body):
        route = super()._route
        call = Call(self._container, path, body, lambda: route(method, path, body))
        defects = self._defects() if method == "POST" else ()
        defect = next((each for each in defects if each.when(call)), None)
        return await (defect.effect(call) if defect else call.answer())


def answers(status):
    async def effect(call):
        raise ApiError(status, "The request could not be processed.")

    return effect


async def hangs(call):
    await asyncio.Future()


async def is_killed(call):
    """The process ends in the middle of the request."""
    call.container.end(137, "OOMKilled")
    await asyncio.Future()


def delays(seconds):
    async def effect(call):
        await asyncio.sleep(seconds)
        return await call.answer()

    return effect


def _rewrites(rewrite):
    """`rewrite` is an asynchronous generator of a stream's events, given the sound ones."""

    async def events(sound):
        async with aclosing(sound):
            async for each in rewrite(sound):
                yield each

    async def effect(call):
        response = await call.answer()
        return response if isinstance(response.body, bytes) else replace(response, body=events(response.body))

    return effect


@_rewrites
async def cuts(events):
    yield await anext(events)
    yield await anext(events)


@_rewrites
async def stalls(events):
    yield await anext(events)
    yield await anext(events)
    await asyncio.Future()


@_rewrites
async def ends_in_an_error(events):
    yield await anext(events)
    yield event(ApiError(500, "Internal server error").body)
    yield b"data: [DONE]\n\n"


def drags(seconds):
    @_rewrites
    async def effect(events):
        async for each in events:
            yield each
            await asyncio.sleep(seconds)

    return effect


def _substitutes(pattern, replacement):
    async def rewrite(events):
        async for each in events:
            yield re.sub(pattern, replacement, each)

    async def effect(call):
        response = await _rewrites(rewrite)(call)
        is_whole = isinstance(response.body, bytes)
        return replace(response, body=re.sub(pattern, replacement, response.body)) if is_whole else response

    return effect


says_nothing = _substitutes(rb'"(content|text)":"[^"]*"', rb'"\1":""')
aborts = _substitutes(rb'"finish_reason":"\w+"', b'"finish_reason":"abort"')
