"""ASGI middleware that refuses calls which have not come through a proxy in the pod."""

import hmac
import json
import math
import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Callable

from ..drain import shared
from ..request_log import protocol
from ..request_log.asgi import App, Json, Receive, Send, respond

_LOOPBACK = ("127.", "::ffff:127.")
_LINKERD_PORT = 4143
_REFUSAL = "This port is closed to clients. Call the Service, which leads through the pod's proxy"


class Guard:
    def __init__(
        self,
        app: App,
        *,
        files: Path = shared.POD,
        environ: Mapping[str, str] = os.environ,
        clock: Callable[[], float] = time.time,
        net: Path = Path("/proc/net"),
    ) -> None:
        self._app, self._files, self._clock, self._net = app, files, clock, net
        self._uid = (files / "uid").read_bytes()
        self._open_paths = json.loads(environ["VLLMFLEET_OPEN_PATHS"])
        self._keep_alive = float(environ.get("VLLM_HTTP_TIMEOUT_KEEP_ALIVE", 5)) + 1
        self._linkerd = self._users_of(_LINKERD_PORT, 0)
        self._kept: dict[Any, float] = {}
        """Until when each connection that was served while the port was open may bring another request."""
        self._swept_at = self._read_at = self._closes_at = 0.0

    async def __call__(self, scope: Json, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        peer, now = _peer(scope, receive), self._clock()
        if now < self._closing_time(now):
            if now > self._swept_at + 10:
                self._swept_at, self._kept = now, {each: at for each, at in self._kept.items() if at > now}
            self._kept[peer] = math.inf
            try:
                await self._app(scope, receive, send)
            finally:
                self._kept[peer] = self._clock() + self._keep_alive
        # The drain's middleware closes a kept connection with this reply, since by now it is old.
        elif self._is_allowed(scope) or self._is_inside(scope, peer) or self._kept.pop(peer, 0) > now:
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await respond(send, 403, {"error": _REFUSAL})

    def _closing_time(self, now: float) -> float:
        """A read can fail for lack of file descriptors, which a client can bring about."""
        if abs(now - self._read_at) < 1:
            return self._closes_at
        with suppress(OSError, ValueError):
            state, _, since = (self._files / "port").read_text().partition(" ")
            self._closes_at = float(since) if state == "closed" else math.inf
            self._read_at = now
        return self._closes_at

    def _is_allowed(self, scope: Json) -> bool:
        """The request log checks an offer's signature."""
        request = scope.get("method"), scope["path"]
        if request == ("POST", protocol.OFFER_PATH) or (
            request[0] == "GET" and request[1] in self._open_paths
        ):
            return True
        uid = dict(scope["headers"]).get(protocol.POD_HEADER, b"")
        return bool(uid) and hmac.compare_digest(uid, self._uid)

    def _is_inside(self, scope: Json, peer: Any) -> bool:
        """A mesh relays anyone's call to the pod's IP: Istio from 127.0.0.6, and Linkerd from that IP."""
        host, port = scope["server"]
        if host == "::1" or host.startswith(_LOOPBACK):
            return True
        if peer[:1] != (host,):
            return False
        if not self._linkerd:
            return True
        return bool(self._users_of(peer[1], port) - self._linkerd)

    def _users_of(self, local: int, remote: int) -> set[str]:
        """Who owns the live sockets between these ports. A listener's remote port is 0."""
        row = rf":{local:04X} \w+:{remote:04X} 0[1A] \S+ \S+ \S+ +(\d+)"
        return {user for table in self._net.glob("tcp*") for user in re.findall(row, table.read_text())}


def _peer(scope: Json, receive: Any) -> tuple[Any, ...]:
    """uvicorn may take `client` from X-Forwarded-For, and then only its transport knows who called."""
    if all(name != b"x-forwarded-for" for name, _ in scope["headers"]):
        return tuple(scope.get("client") or ())
    with suppress(AttributeError, TypeError):
        return tuple(receive.__self__.transport.get_extra_info("peername")[:2])
    return ()
