"""ASGI middleware that counts requests, and closes connections between them."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from . import shared

Message = dict[str, Any]
Send = Callable[[Message], Awaitable[None]]

_PROBES = {"health", "health_generate", "ping", "metrics", "load", "version"}
_HOOK_START_SECONDS = 60
_MOST_CONNECTIONS = 50_000  # ASGI does not say when a connection ends.


class Drain:
    def __init__(self, app: Callable[..., Awaitable[None]]) -> None:
        self._app = app
        self._busy, self._stopping = shared.Flag("busy"), shared.Flag("stopping")
        self._awaited = shared.Flag("awaited")
        self._in_flight = 0
        self._first_seen: OrderedDict[str, float] = OrderedDict()

    async def __call__(self, scope: Message, receive: object, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        if scope["path"] == "/vllm-fleet/drained" and scope["type"] == "http":
            await self._await_drain(send)
            return
        connection = str(scope.get("client"))
        first_seen = self._first_seen.pop(connection, time.monotonic())
        kept_alive = False

        async def respond(message: Message) -> None:
            nonlocal kept_alive
            if message["type"] == "http.response.start":
                if kept_alive := self._may_keep(first_seen):
                    self._remember(connection, first_seen)
                else:
                    headers = [h for h in message.get("headers", ()) if h[0].lower() != b"connection"]
                    message = {**message, "headers": [*headers, (b"connection", b"close")]}
            await send(message)

        if scope.get("method") == "GET" and scope["path"].rstrip("/").rpartition("/")[2] in _PROBES:
            await self._app(scope, receive, respond)
            return
        self._count(+1)
        try:
            await self._app(scope, receive, respond)
        finally:
            with suppress(OSError):
                (shared.KEPT_ALIVE if kept_alive else shared.CLOSED).touch()
            self._count(-1)

    async def _await_drain(self, send: Send) -> None:
        """Holds a sidecar's preStop hook, which starts side by side with ours."""
        self._awaited.hold()
        deadline = time.monotonic() + _HOOK_START_SECONDS
        while (is_stopping := self._stopping.is_held()) or time.monotonic() < deadline:
            deadline = 0 if is_stopping else deadline
            await asyncio.sleep(0.1)
        await send({"type": "http.response.start", "status": 200, "headers": [(b"connection", b"close")]})
        await send({"type": "http.response.body"})

    def _may_keep(self, first_seen: float) -> bool:
        try:
            is_young = time.monotonic() - first_seen < shared.propagation()
            return is_young and shared.is_serving() and not self._stopping.is_held()
        except OSError:
            return False

    def _remember(self, connection: str, first_seen: float) -> None:
        self._first_seen[connection] = first_seen
        if len(self._first_seen) > _MOST_CONNECTIONS:
            self._first_seen.popitem(last=False)

    def _count(self, change: int) -> None:
        self._in_flight += change
        with suppress(OSError):
            if self._in_flight:
                self._busy.hold()
            else:
                self._busy.release()
