"""Runs another pod's copies, and drops their replies."""

import asyncio
import hmac
import json
from typing import Callable

from . import protocol
from .asgi import DISCONNECT, App, Json, Receive, Send, derived, receiver, request_part, respond
from .exchange import Exchange
from .log import Log
from .pod import Pod
from .request import MOST_BYTES, ParsedRequest, route_of

_EXTRA_LOAD = 2
_MOST_COPIES = 256
# Samples leave room for failures.
_MOST_AT_ONCE = {protocol.FAILURE: 4, protocol.SAMPLE: 2, protocol.SECOND_TRY: 4}


class Receiver:
    def __init__(
        self,
        app: App,
        pod: Pod,
        log: Log,
        stopping: Callable[[], bool],
        watch: Callable[[Json, str], Exchange],
    ) -> None:
        self._app, self._pod, self._log, self._stopping, self._watch = app, pod, log, stopping, watch
        self._running = 0

    async def consider(self, offer: bytes, send: Send) -> bool:
        """Returns False if the offer is not from a pod that was told of this one."""
        uid, (nonce, signed, load, *_) = self._pod.read("uid"), [*offer.split(), b"", b"", b""]
        if not (uid and hmac.compare_digest(signed, protocol.signature(uid, b"sender", nonce).encode())):
            return False
        status = 200 if self._has_room(int(load)) else protocol.BUSY
        await respond(send, status, protocol.signature(uid, b"receiver", nonce), close=status != 200)
        return True

    async def serve(self, scope: Json, receive: Receive, send: Send) -> None:
        envelope, body = await _read(receive)
        headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in envelope["headers"]]
        headers += [(b"content-length", b"%d" % len(body)), (protocol.COPY_HEADER, b"1")]
        lent = self._pod.with_key(headers) if envelope["had_key"] and self._pod.lends_key() else headers
        scope = derived(scope, "POST", envelope["path"], lent, envelope["query"].encode("latin-1"))
        scope["client"] = envelope["client"] and tuple(envelope["client"])
        # This build may store what the sender's does not.
        if ParsedRequest(route_of(scope), body, len(body), self._pod.stores_responses).has_side_effects:
            await respond(send, protocol.HAS_SIDE_EFFECTS, None)
        elif not self._has_room(envelope["load"]):
            await respond(send, protocol.BUSY, None)
        else:
            self._running += 1
            try:
                await respond(send, 200, await self._run(self._watch(scope, "copy"), body, receive))
            finally:
                self._running -= 1

    def _has_room(self, load: int) -> bool:
        """`load` is the sender's."""
        with self._log.locked() as state:
            here = max(state["open"], self._running)
        fits = (
            self._running < _MOST_AT_ONCE[load] if load < 0 else here <= min(load + _EXTRA_LOAD, _MOST_COPIES)
        )
        # The sender may not know yet that this pod has clients again.
        may_harm = load in (protocol.FAILURE, protocol.SAMPLE) and self._pod.read("traffic") == b"serving"
        return fits and not (may_harm or self._stopping())

    async def _run(self, exchange: Exchange, body: bytes, receive: Receive) -> Json:
        messages = receiver(request_part(body))

        async def listen() -> Json:
            message = await messages.get()
            if message is DISCONNECT:
                messages.put_nowait(message)  # For every listener.
            return message

        async def drop(message: Json) -> None:
            pass

        work = asyncio.ensure_future(exchange.run(self._app, listen, drop))
        work.add_done_callback(lambda _: work.cancelled() or work.exception())  # The record tells of it.
        impatience = asyncio.ensure_future(_end_of(receive))
        try:
            await asyncio.wait(
                [work, impatience], timeout=protocol.LONGEST_COPY_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            impatience.cancel()
            exchange.end("abandoned")
            # vLLM aborts a request when its client disconnects, and not when its task is cancelled.
            messages.put_nowait(DISCONNECT)
            asyncio.get_running_loop().call_later(1, work.cancel)
        return exchange.result


async def _read(receive: Receive) -> tuple[Json, bytes]:
    data = b""
    while len(data) < 2 * MOST_BYTES:
        message = await receive()
        if not message.get("more_body"):
            break  # The sender has given up already.
        data += message["body"]
        line, newline, body = data.partition(b"\n")
        if newline and len(body) >= (envelope := json.loads(line))["size"]:
            return envelope, body
    raise ValueError


async def _end_of(receive: Receive) -> None:
    while (await receive()).get("more_body"):
        pass
