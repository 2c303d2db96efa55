"""Runs inside the server, and sends each request through our middleware or past it.

One process serves both sides, so they share an engine, a heap and a place on the machine.
"""

import os
import pkgutil
import time
from typing import Any

CLOCK_PATH, HEADER, CLASSES = "/cpu-seconds", "x-through-middleware", "BENCHMARKED_MIDDLEWARE"


class Switch:
    def __init__(self, app: Any) -> None:
        self._bare = self._wrapped = app
        for name in os.environ[CLASSES].split():
            self._wrapped = pkgutil.resolve_name(name)(self._wrapped)

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        if scope.get("path") == CLOCK_PATH:
            await send({"type": "http.response.start", "status": 200, "headers": []})
            await send({"type": "http.response.body", "body": str(time.process_time()).encode()})
        elif (HEADER.encode(), b"True") in scope.get("headers", ()):
            await self._wrapped(scope, receive, send)
        else:
            await self._bare(scope, receive, send)
