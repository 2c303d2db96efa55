"""ASGI middleware that records what each client got, serves that log, and sends and receives copies."""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Callable

from ..drain import shared
from . import connection, protocol, realtime
from .asgi import App, Json, Receive, Send, respond
from .exchange import Exchange
from .faults import contained
from .log import Log
from .pod import Pod
from .receiver import Receiver
from .request import REALTIME, route_of
from .sender import Connect, Sender

_PORT = 8000


class RequestLog:
    def __init__(
        self,
        app: App,
        *,
        files: Path = shared.POD,
        run: Path = shared.RUN,
        argv: Sequence[str] | None = None,
        environ: Mapping[str, str] = os.environ,
        clock: Callable[[], float] = time.monotonic,
        random: Callable[[int], bytes] = os.urandom,
        connect: Connect | None = None,
    ) -> None:
        """`files` is the downward API volume, and `run` the one in memory. `connect` takes a pod's IP."""
        self._app, self._clock = app, clock
        self._pod = Pod(files, sys.argv if argv is None else argv, environ)
        self._log = Log(run, clock, random)
        self._sender = Sender(
            app, self, self._pod, clock, random, connect or partial(connection.connect, port=_PORT)
        )
        self._receiver = Receiver(app, self._pod, self._log, partial(shared.is_stopping, run), self._watch)
        self._open: set[Exchange] = set()

    def close(self) -> None:
        """Does what the end of the process does: nothing more is recorded, and no copy goes on."""
        self._log.close()
        for task in self._sender.tasks:
            task.cancel()

    async def __call__(self, scope: Json, receive: Receive, send: Send) -> None:
        exchange = None
        if scope["type"] == "http":
            if "/vllm-fleet/" in scope["path"] and await self._answer(scope, receive, send):
                return
            with contained:
                scope, source = self._admit(scope)
                if scope["method"] == "POST":
                    exchange = self._watch(scope, source)
                    if source == "client":
                        self._sender.watch(exchange)
        if exchange:
            await exchange.run(self._app, receive, send)
        elif scope["type"] == "websocket" and route_of(scope) == REALTIME:
            session = realtime.Session(self._clock, partial(self._record, scope))
            await session.run(self._app, scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _admit(self, scope: Json) -> tuple[Json, str]:
        ours = {name: value for name, value in scope["headers"] if name.startswith(b"x-vllm-fleet-")}
        if not ours:
            return scope, "client"
        # A user's middleware may trust the mark of a copy, so no client can set it.
        hidden = (protocol.ACCESS_HEADER, protocol.COPY_HEADER)
        headers = [header for header in scope["headers"] if header[0] not in hidden]
        if self._pod.grants_access(ours.get(protocol.ACCESS_HEADER, b"")):
            headers = list(self._pod.with_key(headers))
        source = "operator" if self._pod.has_uid(ours.get(protocol.POD_HEADER, b"")) else "client"
        return {**scope, "headers": headers}, source

    def _watch(self, scope: Json, source: str) -> Exchange:
        return Exchange(self._log, self._pod, self._clock, scope, source, self._open)

    def _record(self, scope: Json, status: int) -> None:
        self._watch(scope, "client").end_with(status)

    async def _answer(self, scope: Json, receive: Receive, send: Send) -> bool:
        """Returns whether the path is one of ours."""
        path, headers = scope["path"].removeprefix(scope.get("root_path") or ""), dict(scope["headers"])
        if path not in (protocol.LOG_PATH, protocol.OFFER_PATH, protocol.COPY_PATH):
            return False
        with contained:
            if path == protocol.OFFER_PATH and await self._receiver.consider(
                headers.get(protocol.OFFER_HEADER, b""), send
            ):
                return True
            if path == protocol.OFFER_PATH or not self._pod.has_uid(headers.get(protocol.POD_HEADER, b"")):
                await respond(send, 403, {"error": "This needs the pod's UID"})
            elif path == protocol.COPY_PATH:
                await self._receiver.serve(scope, receive, send)
            elif query := re.fullmatch(rb"(?:after=(\d{1,16}))?", scope.get("query_string", b"")):
                for exchange in self._open:
                    exchange.show()
                await respond(send, 200, self._log.page(int(query[1] or 0)))
            else:
                await respond(send, 400, {"error": "The only parameter is after, a whole number"})
            return True
        await respond(send, 500, {"error": "The request log is damaged, or cannot be written"})
        return True
