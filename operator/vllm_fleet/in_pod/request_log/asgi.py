"""The little of a web framework that the middleware needs."""

import asyncio
import json
from collections.abc import Awaitable, Iterable
from typing import Any, Callable

Json = dict[str, Any]
Receive = Callable[[], Awaitable[Json]]
Send = Callable[[Json], Awaitable[None]]
App = Callable[[Json, Receive, Send], Awaitable[None]]
Headers = Iterable[tuple[bytes, bytes]]

DISCONNECT = {"type": "http.disconnect"}


def compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode(errors="replace")


def request_part(body: bytes, more: bool = False) -> Json:
    return {"type": "http.request", "body": body, "more_body": more}


def receiver(*messages: Json) -> "asyncio.Queue[Json]":
    """Its `get` is a request's `receive`."""
    queue: asyncio.Queue[Json] = asyncio.Queue()
    for message in messages:
        queue.put_nowait(message)
    return queue


def derived(scope: Json, method: str, path: str, headers: Headers = (), query: bytes = b"") -> Json:
    """The scope of another request to the same server."""
    target = {"path": path, "raw_path": path.encode(), "query_string": query}
    return {**scope, **target, "type": "http", "method": method, "headers": list(headers)}


async def call(app: App, scope: Json, receive: Receive) -> tuple[int, bytes]:
    parts: list[Json] = [{}]

    async def collect(message: Json) -> None:
        parts.append(message)

    await app(scope, receive, collect)
    return max(each.get("status", 0) for each in parts), b"".join(each.get("body", b"") for each in parts)


async def respond(send: Send, status: int, document: object, close: bool = True) -> None:
    """An idle connection would hold the drain up, so it is closed."""
    body = compact(document)
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    headers += [(b"connection", b"close")] * close
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
