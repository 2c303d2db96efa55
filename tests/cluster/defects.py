"""Faults that the simulated engine has no switch for, or that must begin while it runs."""

import asyncio
import json
import random
import re
import zlib
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, replace
from itertools import count

from e2e.engine.app import Api
from e2e.engine.asgi import ApiError
from tests.cluster.clients import TICKET


@dataclass(frozen=True)
class Call:
    container: object
    number: int
    """Among the container's POST requests."""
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


def every(nth):
    return lambda call: call.number % nth == 0


def by_chance(part):
    return lambda call: from_clients(call) and random.random() < part


def once(condition=from_clients):
    """Once in a simulation."""

    def is_first(call):
        mark = call.container.root.parents[1] / "has-failed"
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
        self._container, self._defects, self._numbers = container, defects, count(1)

    async def _route(self, method, path, body):
        route = super()._route
        if method != "POST":
            return await route(method, path, body)
        call = Call(self._container, next(self._numbers), body, lambda: route(method, path, body))
        defect = next((each for each in self._defects() if each.when(call)), None)
        return await (defect.effect(call) if defect else call.answer())


def answers(status, message="The request could not be processed."):
    async def effect(call):
        raise ApiError(status, message)

    return effect


sheds = answers(503, "The engine is currently busy. Please try again later or on a different instance.")


async def hangs(call):
    await asyncio.Future()


async def is_killed(call):
    """The process ends in the middle of the request."""
    call.container.end(137, "OOMKilled")
    await asyncio.Future()


async def crashes(call):
    """The engine's core dies, and the server answers 500 until it ends too."""
    call.container.engine.crash(
        "torch.AcceleratorError: CUDA error: an illegal memory access was encountered"
    )
    return await call.answer()


def delays(seconds):
    async def effect(call):
        await asyncio.sleep(seconds)
        return await call.answer()

    return effect


def drags(seconds):
    """Each token of a streamed chat, after the first, takes this long. A sound engine needs 0.02."""

    async def slowly(events):
        async with aclosing(events):
            yield await anext(events)  # The role.
            async for each in events:
                yield each
                await asyncio.sleep(seconds)

    async def effect(call):
        response = await call.answer()
        return response if isinstance(response.body, bytes) else replace(response, body=slowly(response.body))

    return effect


async def ends_early(call):
    """A streamed chat stops after its first token, as with a wrong stop token."""
    response = await call.answer()

    async def briefly(events):
        async with aclosing(events):
            yield await anext(events)  # The role.
            yield await anext(events)
        yield b'data: {"choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}\n\ndata: [DONE]\n\n'

    return replace(response, body=briefly(response.body))


def says_yes(*, reasons):
    """A streamed answer of one word, as from a classifier."""

    async def effect(call):
        response = await (only_reasons(call) if reasons else call.answer())

        async def briefly(events):
            async with aclosing(events):
                yield await anext(events)  # The role.
                async for each in events:
                    if not reasons or b'"finish_reason":"' in each:
                        break
                    yield each
            yield b'data: {"choices":[{"index":0,"delta":{"content":"yes"},"finish_reason":"stop"}]}\n\n'

        return replace(response, body=briefly(response.body))

    return effect


async def only_reasons(call):
    """A broken parser takes the whole of a streamed answer for reasoning."""
    response = await call.answer()
    events = (each.replace(b'"delta":{"content"', b'"delta":{"reasoning"') async for each in response.body)
    return replace(response, body=events)


def edits(change):
    """Changes an unstreamed reply's first choice."""

    async def effect(call):
        response = await call.answer()
        (reply := json.loads(response.body))["choices"][0].update(change)
        return replace(response, body=json.dumps(reply).encode())

    return effect


def says(finish="stop", **message):
    return edits({"message": {"role": "assistant", **message}, "finish_reason": finish})


def calls(arguments):
    call = {"type": "function", "function": {"name": "find_order", "arguments": arguments}}
    return says("tool_calls", content=None, tool_calls=[call])


def freezes(seconds):
    """A stream stands still after its fifth event."""

    async def haltingly(events):
        numbers = count(1)
        async with aclosing(events):
            async for each in events:
                yield each
                if next(numbers) == 5:
                    await asyncio.sleep(seconds)

    async def effect(call):
        response = await call.answer()
        return replace(response, body=haltingly(response.body))

    return effect


def queue_exceeds(limit):
    return lambda call: from_clients(call) and len(call.container.engine.scheduler.waiting) > limit


def has_new_schema(call):
    """The first request of a process for each schema, which it has to compile."""
    compiled = vars(call.container.engine).setdefault("schemas", {None})
    found = re.search(rb"schema-\d+", call.body)
    is_new = (name := found and found[0]) not in compiled
    compiled.add(name)
    return is_new


def has_tokens_of(size):
    """The same tokens at the same moments, each of that many bytes."""

    async def effect(call):
        response, token = await call.answer(), b'"content":"%b"' % (b"7" * size)
        events = (re.sub(rb'"content":"(?:[^"\\]|\\.)+"', token, each) async for each in response.body)
        return replace(response, body=events)

    return effect


async def stops_by_itself(call):
    response = await call.answer()
    return replace(response, body=(each.replace(b'"length"', b'"stop"') async for each in response.body))


async def spoils_a_vector(call):
    """The last of a batch is NaN."""
    response = await call.answer()
    last = (reply := json.loads(response.body))["data"][-1]
    last["embedding"] = [None] * len(last["embedding"])
    return replace(response, body=json.dumps(reply).encode())


def first_fetch():
    """As from a CDN whose origin is slow: a picture's first fetch times out, and fills the cache."""
    seen = set()

    def is_first(call):
        is_new = b"image_url" in call.body and call.body not in seen
        seen.add(call.body)
        return is_new

    return is_first
