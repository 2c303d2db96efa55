"""Copies a bounded sample of a pod's requests to a pod of the other revision."""

from __future__ import annotations

import asyncio
import hmac
import json
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Callable

from . import protocol, slots
from .asgi import App, Json, call, compact, derived, receiver, request_part
from .exchange import Exchange
from .faults import contained
from .pod import Pod
from .request import MOST_BYTES

Connect = Callable[[str], AbstractAsyncContextManager[App]]

# Copies a second, and at once. A quarter of the second is kept for kinds of request not lately copied.
_LIMITS = {"all": (20, 64), "failures": (1, 8)}
_CONTROLS = 3
_SAMPLES = 0.25  # The share of the limits for failures that good requests may use.
_MOST_BYTES_IN_FLIGHT = 32 << 20
_RARE_SECONDS = 10
_PATIENCE_SECONDS, _PATIENCE_FACTOR, _PATIENCE_STEP_SECONDS = 30, 3, 5
_ANSWER_SECONDS = 10
_DEATH_SECONDS = 1  # For /health to learn that the engine has died.
# Not `abandoned`: a request that hangs an engine leaves /health at 200.
_FAILURES = ("rejected", "error", "cut", "empty")
# These describe the first connection, the first pod or the client's trace.
_LEFT_OUT = (
    b"connection",
    b"transfer-encoding",
    b"content-length",
    b"expect",
    b"upgrade",
    b"accept-encoding",
)
_LEFT_OUT_PREFIXES = (b"x-vllm-fleet-", b"x-data-parallel-", b"trace")


class Sender:
    def __init__(
        self,
        app: App,
        own: App,
        pod: Pod,
        clock: Callable[[], float],
        random: Callable[[int], bytes],
        connect: Connect,
    ) -> None:
        """`own` is `app` with this middleware around it."""
        self._own = own
        self._app, self._pod, self._clock, self._random, self._connect = app, pod, clock, random, connect
        self.tasks: set[asyncio.Task[None]] = set()
        self._bytes = 0
        self._turn = random(1)[0]
        self._paid_until = 0.0  # A leaky bucket: each copy moves it on.
        self._owed = 0
        self._copied_at: dict[str, float] = {}

    def watch(self, exchange: Exchange) -> None:
        setting = self._pod.copy_setting()
        if setting.get("copy") == "all":
            exchange.on_accepted = lambda _: self._start(exchange, "all")
        elif setting.get("copy") == "failures":
            exchange.on_accepted = self._choose_sample if setting.get("samples") else None
            exchange.on_end = self._start_if_due

    def _choose_sample(self, exchange: Exchange) -> None:
        """As it begins, since the first of a burst to end is the one with the shortest reply."""
        kind = _kind(exchange.record, "sample")
        if _is_comparable(exchange) and self._is_rare(kind):
            exchange.record["is_sample"], self._copied_at[kind] = True, self._clock()

    def _start_if_due(self, exchange: Exchange) -> None:
        """Good requests follow a server's error, to show whether the old build fails at random too."""
        outcome, record = exchange.result["outcome"], exchange.record
        if outcome in _FAILURES and not exchange.is_refused:
            record["is_sample"] = False
            self._start(exchange, "failures")
            if _is_comparable(exchange):
                self._owed = _CONTROLS * (outcome != "rejected" and "not_copied" not in record)
        elif outcome == "ok" and _is_comparable(exchange) and (self._owed or record["is_sample"]):
            self._owed -= not record["is_sample"]
            self._start(exchange, "failures")

    def _is_rare(self, kind: str) -> bool:
        if len(self._copied_at) > 1024:
            self._copied_at.clear()
        return self._clock() - self._copied_at.get(kind, -_RARE_SECONDS) >= _RARE_SECONDS

    def _start(self, exchange: Exchange, mode: str) -> None:
        request, record, now = exchange.request, exchange.record, self._clock()
        if not request:
            return
        rate, most = _LIMITS[mode]
        kind = _kind(record, "sample" if record["is_sample"] else mode == "all" or record["client"])
        is_rare = self._is_rare(kind) and not record["is_sample"]
        share = _SAMPLES if record["is_sample"] else 1 if is_rare else 0.75
        used = max(len(self.tasks), (self._paid_until - now) * rate) / most
        # After a failure a picture's host is asked again, as it would be if the client tried again.
        is_risky = request.scores_prompt if mode == "failures" else request.fetches_media
        if record["size"] > MOST_BYTES:
            record["not_copied"] = "tooLarge"
        elif request.has_side_effects or is_risky or b"content-encoding" in exchange.headers:
            record["not_copied"] = "sideEffects"
        elif max(used, self._bytes / _MOST_BYTES_IN_FLIGHT) >= share:
            record["not_copied"] = "busy"
        else:
            self._copied_at[kind] = now
            self._paid_until = max(self._paid_until, now) + 1 / rate
            self._bytes += record["size"]
            exchange.holds += 1
            task = asyncio.ensure_future(self._copy(exchange, exchange.body, mode, is_rare))
            self.tasks.add(task)
            task.add_done_callback(self.tasks.discard)

    async def _copy(self, exchange: Exchange, body: bytes, mode: str, is_rare: bool) -> None:
        result: Json = {"not_copied": "unreachable"}
        try:
            with contained:
                # A rare kind competes with the common ones of every other sender.
                for attempt in range(3 if is_rare else 1):
                    await asyncio.sleep(attempt)
                    delivery = self._deliver(exchange, body, mode)
                    result = await asyncio.wait_for(delivery, protocol.LONGEST_COPY_SECONDS + 30)
                    if result.get("not_copied") != "busy":
                        break
                if "other" in result and "remote" in exchange.record["features"]:
                    # The host may simply answer by now.
                    again = await self._offer(
                        nullcontext(self._own), self._pod.read("uid"), exchange, body, mode
                    )
                    result["fails_again"] = again["other"]["outcome"] != "ok" if "other" in again else None
        finally:
            if "other" not in result and mode == "all":
                self._paid_until += 0.25  # So that a hundred senders do not swamp one receiver with offers.
            self._bytes -= len(body)
            exchange.record.update(result)
            exchange.release()

    async def _deliver(self, exchange: Exchange, body: bytes, mode: str) -> Json:
        if mode == "failures" and not await self._has_survived(exchange.scope):
            return {}
        setting = self._pod.copy_setting()
        if setting.get("copy") != mode:
            return {}
        self._turn += 1
        target = setting["to"][self._turn % len(setting["to"])]
        return await self._offer(self._connect(target["ip"]), target["uid"].encode(), exchange, body, mode)

    async def _offer(
        self,
        connection: AbstractAsyncContextManager[App],
        uid: bytes,
        exchange: Exchange,
        body: bytes,
        mode: str,
    ) -> Json:
        nonce = self._random(16).hex().encode()
        untimed = protocol.SAMPLE if exchange.record["is_sample"] else protocol.FAILURE
        load = exchange.result["open_at_start"] if mode == "all" else untimed
        load = protocol.SECOND_TRY if uid == self._pod.read("uid") else load
        offer = b"%b %b %d" % (nonce, protocol.signature(uid, b"sender", nonce).encode(), load)
        async with connection as peer:
            scope = derived({}, "POST", protocol.OFFER_PATH, [(protocol.OFFER_HEADER, offer)])
            status, answer = await asyncio.wait_for(
                call(peer, scope, receiver(request_part(b"")).get), _ANSWER_SECONDS
            )
            if not hmac.compare_digest(answer, compact(protocol.signature(uid, b"receiver", nonce))):
                return {"not_copied": "unreachable"}
            if status == 200:
                status, answer = await self._send(
                    peer, uid, exchange, self._envelope(exchange, len(body), load) + body
                )
        if status == 200:
            reply = json.loads(answer)
            if reply["outcome"] != "unauthorized":  # That says nothing of the build.
                return {"other": {name: reply[name] for name in slots.REPLY}}
        reasons = {protocol.BUSY: "busy", protocol.HAS_SIDE_EFFECTS: "sideEffects"}
        return {"not_copied": reasons.get(status, "unreachable")}

    async def _send(self, peer: App, uid: bytes, exchange: Exchange, payload: bytes) -> tuple[int, bytes]:
        parts = receiver(request_part(payload, more=True))
        scope = derived({}, "POST", protocol.COPY_PATH, [(protocol.POD_HEADER, uid)])
        answer = asyncio.ensure_future(call(peer, scope, parts.get))
        try:
            waited = 0
            while not answer.done() and (
                exchange.is_open or waited < _PATIENCE_SECONDS + _PATIENCE_FACTOR * exchange.result["seconds"]
            ):
                await asyncio.wait([answer], timeout=_PATIENCE_STEP_SECONDS)
                waited += _PATIENCE_STEP_SECONDS
            parts.put_nowait(request_part(b""))
            return await asyncio.wait_for(answer, _ANSWER_SECONDS)
        finally:
            answer.cancel()

    async def _has_survived(self, scope: Json) -> bool:
        """A request that killed this engine must never reach a pod that serves."""
        await asyncio.sleep(_DEATH_SECONDS)
        health = call(self._app, derived(scope, "GET", "/health"), receiver(request_part(b"")).get)
        return (await asyncio.wait_for(health, _ANSWER_SECONDS))[0] == 200

    def _envelope(self, exchange: Exchange, size: int, load: int) -> bytes:
        scope = exchange.scope
        headers = [
            (name.decode("latin-1"), value.decode("latin-1"))
            for name, value in scope["headers"]
            if name not in _LEFT_OUT and not name.startswith(_LEFT_OUT_PREFIXES)
        ]
        envelope = {
            "path": scope["path"],
            "query": scope.get("query_string", b"").decode("latin-1"),
            "headers": headers,
            "client": scope.get("client"),
            "had_key": exchange.has_key or not self._pod.keys,
            "size": size,
            "load": load,
        }
        return compact(envelope) + b"\n"


def _kind(record: Json, group: object) -> str:
    return repr([record["route"], record["model"], record["features"], group])


def _is_comparable(exchange: Exchange) -> bool:
    return exchange.is_inference and "remote" not in exchange.record["features"]
