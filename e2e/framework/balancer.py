"""A load balancer that is slow to learn of new endpoints, as a cloud's is while it checks their health."""

import asyncio
import threading
import time
from contextlib import suppress
from itertools import count
from typing import Self

from e2e.framework.deployment import Deployment

_POLL_SECONDS = 0.2


class SlowBalancer:
    """Picks a pod for each connection, from the Service's EndpointSlices.

    It uses an endpoint once that has been ready for `delay` seconds, and drops one at once.
    """

    def __init__(self, deployment: Deployment, delay: float) -> None:
        self.url = ""
        self._deployment, self._delay = deployment, delay
        self._usable_at: dict[tuple[str, int], float] = {}
        self._turns = count()
        self._listens, self._stops = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()), daemon=True)

    def __enter__(self) -> Self:
        self._usable_at = dict.fromkeys(self._endpoints(), 0.0)
        self._thread.start()
        assert self._listens.wait(30)
        return self

    def __exit__(self, *_: object) -> None:
        self._stops.set()
        self._thread.join()

    def _endpoints(self) -> list[tuple[str, int]]:
        api, selector = self._deployment.lab.api, f"kubernetes.io/service-name={self._deployment.name}"
        return [
            (endpoint["addresses"][0], each["ports"][0]["port"])
            for each in api.list("EndpointSlice", self._deployment.namespace, selector)
            for endpoint in each.get("endpoints") or ()
            if endpoint["conditions"].get("ready")
        ]

    async def _run(self) -> None:
        async with await asyncio.start_server(self._serve, "127.0.0.1", 0) as server:
            self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            self._listens.set()
            while not await asyncio.to_thread(self._stops.wait, _POLL_SECONDS):
                found, due = await asyncio.to_thread(self._endpoints), time.monotonic() + self._delay
                self._usable_at = {each: self._usable_at.get(each, due) for each in found}

    async def _serve(self, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        if usable := [each for each, due in self._usable_at.items() if due <= time.monotonic()]:
            with suppress(OSError):
                replies, pod = await asyncio.open_connection(*usable[next(self._turns) % len(usable)])
                await asyncio.gather(_copy(requests, pod), _copy(replies, client))
        client.close()


async def _copy(source: asyncio.StreamReader, destination: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await source.read(65536):
            destination.write(data)
            await destination.drain()
    destination.close()
