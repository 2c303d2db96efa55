"""Watches one request and its reply go by, and changes neither."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Awaitable
from itertools import takewhile
from typing import Callable

from . import slots
from .asgi import App, Json, Receive, Send
from .faults import contained
from .log import Log
from .pod import Pod
from .reply import ReplyParser
from .request import MOST_BYTES, WITHOUT_MODEL, ParsedRequest, route_of

# A stream's chunks are read in batches, which costs far less than one by one.
_BATCH_SECONDS = 5
_LAST_CHUNKS = 3  # These may hold the finish reason, the usage and [DONE], and no content.
_OVERTAKING_SECONDS = 1  # Requests that come closer together may reach the engine in either order.
_MOST_MODELS = _MOST_SETUPS = 4096


class Exchange:
    def __init__(
        self,
        log: Log,
        pod: Pod,
        clock: Callable[[], float],
        scope: Json,
        source: str,
        unfinished: set[Exchange],
    ) -> None:
        """It stays in `unfinished` until its reply ends."""
        self._unfinished = unfinished
        self._log, self._pod, self._clock, self.scope = log, pod, clock, scope
        self.headers = dict(reversed(scope["headers"]))
        self.has_key = pod.has_key(self.headers.get(b"authorization", b""))
        self.route = route_of(scope)
        self.is_inference = self.route not in WITHOUT_MODEL
        self.result = dict(slots.REPLY)
        self.record: Json = {"number": 0, "source": source, "route": self.route, "reply": self.result}
        self.record.update(model="", features=[], client="", size=0, is_sample=False)
        self.request: ParsedRequest | None = None
        self.body = b""
        self.on_accepted: Callable[[Exchange], None] | None = None
        """Called once the server works on the request, or has answered it with anything but a refusal."""
        self.on_end: Callable[[Exchange], None] | None = None
        self.holds = 1
        """It gets its number when the reply, and any copy, has released it."""
        self._reply: ReplyParser | None = None
        self._parts: list[bytes] = []
        self._chunks: list[bytes] = []
        self._times: list[float] = []
        self._started = self._last_content = clock()
        self._read_at = 0.0
        self._slot = -1
        self._is_waiting = self._is_counted = False
        self._joined: Json = {}
        unfinished.add(self)
        with contained:
            self._slot = log.take_slot()
            self.record["client"] = self._client()
            self.show()

    @property
    def is_open(self) -> bool:
        return bool(self.result["outcome"] == "open")

    async def run(self, app: App, receive: Receive, send: Send) -> None:
        clock, chunks, times = self._clock, self._chunks, self._times

        async def watched_receive() -> Json:
            if self.request:  # A handler that is at work listens for a disconnect.
                self._accept()
            message = await receive()
            with contained:
                self._received(message)
            return message

        def watched_send(message: Json) -> Awaitable[None]:
            now = clock()
            if now < self._read_at and message.get("more_body"):
                chunks.append(message.get("body", b""))
                times.append(now)
            elif self.is_open:
                with contained:
                    self._sent(message, now)
            return send(message)

        try:
            await app(self.scope, watched_receive, watched_send)
        except Exception as error:
            # Starlette's, when it cannot read or write for that reason.
            self.end("abandoned" if type(error).__name__ == "ClientDisconnect" else "error")
            raise
        finally:
            self.end("cut")

    def end_with(self, status: int) -> None:
        """For a call of which only the result is known."""
        self._sent({"type": "http.response.start", "status": status}, self._clock())
        self.end("cut", ended=True)

    def show(self) -> None:
        """Brings its entry among the open requests up to date."""
        if self.is_open:
            self._catch_up(self._clock())
        self._log.show(self._slot, slots.pack(self._described()))

    def end(self, otherwise: str, ended: bool = False) -> None:
        """`otherwise` is the outcome unless the reply was whole, or had already failed."""
        if not self.is_open:
            return
        self._unfinished.discard(self)
        self._read_at, self._parts = 0, []
        self.result["outcome"] = otherwise
        with contained:
            self._judge(ended)
        if self._is_counted:
            self._leave_queue(has_content=self.result["outcome"] == "ok")
            self._log.open -= 1
            self._log.waiting -= self._is_waiting
            with contained, self._log.locked() as state:
                self._measure_batch(state)
        with contained:
            if self.on_end:
                self.on_end(self)
        self.body = b""
        self.release()

    def release(self) -> None:
        self.holds -= 1
        with contained:
            if self.holds:
                self.show()
            else:
                self._log.add(self._slot, self._described())

    def _received(self, message: Json) -> None:
        if message["type"] == "http.disconnect":
            self.end("abandoned")
        elif self.is_open and not self.request:
            part = message.get("body", b"")
            self.record["size"] += len(part)
            if self.record["size"] > MOST_BYTES:  # Only its two ends are read.
                whole = b"".join(self._parts) + part
                self._parts = [whole[:4096], whole[-4096:]]
            else:
                self._parts.append(part)
            if not message.get("more_body"):
                self._start(b"".join(self._parts))

    def _start(self, body: bytes) -> None:
        """Time counts from here: a slow upload is not the server's."""
        self._started = self._last_content = self._clock()
        self.body, self._parts, size = body, [], self.record["size"]
        self.request = request = ParsedRequest(self.route, body, size, self._pod.stores_responses)
        prompt, request.prompt = request.prompt, b""
        if not self.is_inference:
            return
        self.record["features"] = request.features
        self.result["is_first_use"] = request.setup not in self._pod.setups
        if len(self._pod.setups) >= _MOST_SETUPS:
            self._pod.setups.clear()
        self._pod.setups.add(request.setup)
        self._is_counted, self._is_waiting = True, "stream" in request.features and not self._reply
        self._pod.unanswered[self] = None
        self._log.open += 1
        self._log.waiting += self._is_waiting
        with self._log.locked() as state:
            fresh = size if size > MOST_BYTES else min(self._log.unseen(state, prompt), size)
            self.result.update(
                fresh_bytes=fresh, open_at_start=state["open"], waiting_at_start=state["waiting"]
            )
            self.result["recent_bytes"] = round(state["recent"])
            state["recent"] += fresh
            state["prefilled"] += 0 if self._is_waiting else fresh
            self._joined = state
        self.show()

    def _accept(self) -> None:
        accepted, self.on_accepted = self.on_accepted, None
        with contained:
            if accepted and self.request and not self.is_refused:
                accepted(self)

    @property
    def is_refused(self) -> bool:
        lacks_key = (
            self._pod.keys and not self.has_key and self.route.startswith(("/v", "/inference", "/cohere"))
        )
        return bool(lacks_key or (self._reply and self._reply.status in (401, 403, 429)))

    def _sent(self, message: Json, now: float) -> None:
        if message["type"] == "http.response.start":
            self._reply = ReplyParser(self.route, self.record["features"], message)
            models = self._pod.models
            if (
                self.request
                and self._reply.status == 200
                and self.is_inference
                and len(models) < _MOST_MODELS
            ):
                models.add(self.request.model)
            self._accept()
        elif message["type"] == "http.response.body":
            self._chunks.append(message.get("body", b""))
            self._times.append(now)
            if not message.get("more_body"):
                self.end("cut", ended=True)
                return
            self._catch_up(now)
            if self._read_at:  # Before its first token, a stream has nothing new to show.
                self._log.show(self._slot, slots.pack(self._described()))

    def _catch_up(self, now: float) -> None:
        if reply := self._reply:
            chunks, times = self._chunks[:], self._times[-_LAST_CHUNKS - 1 :]
            del self._chunks[:], self._times[:]
            if len(chunks) > _LAST_CHUNKS:
                chunks[:-_LAST_CHUNKS] = [b"".join(chunks[:-_LAST_CHUNKS])]
            for chunk, time in zip(chunks, times):
                before = reply.progress
                reply.feed(chunk)
                if reply.progress > before:
                    self._last_content = time
            self.result.update(reply.counts())
            if reply.progress and reply.is_stream:
                self._read_at = now + _BATCH_SECONDS if self.is_open else 0
                if self.result["first_token"] is None:
                    self.result["first_token"] = round(self._last_content - self._started, 6)
                    self._leave_queue(has_content=True)
                    self._join_batch()
        self.result.update(seconds=round(now - self._started, 6), silent=round(now - self._last_content, 6))

    def _leave_queue(self, *, has_content: bool) -> None:
        """vLLM goes by arrival, so whatever came before a request with content has left its queue too."""
        now, unanswered = self._clock(), self._pod.unanswered
        if self not in unanswered:
            return
        latest = self._started - _OVERTAKING_SECONDS if has_content else -math.inf
        for each in [*takewhile(lambda each: each._started < latest, unanswered), self]:
            del unanswered[each]
            each.result["queued"] = round(now - each._started, 3)

    def _join_batch(self) -> None:
        if self._is_waiting:
            self._is_waiting = False
            self._log.waiting -= 1
            with contained, self._log.locked() as state:
                state["prefilled"] += self.result["fresh_bytes"]
                self._joined = state

    def _judge(self, ended: bool) -> None:
        self._catch_up(self._clock())
        if not (reply := self._reply):
            return
        outcome = reply.outcome(ended)
        self.result.update(reply.counts())
        if reply.status == 401 and not self.has_key:
            outcome = "unauthorized"
        if outcome == "ok" and not reply.is_stream:
            self.result["silent"] = 0
        if outcome != "cut":
            self.result["outcome"] = outcome

    def _measure_batch(self, state: Json) -> None:
        joined = self._joined
        if joined.get("log") == state["log"]:
            seconds = state["now"] - joined["now"]
            mean = (
                (state["area"] - joined["area"]) / seconds
                if seconds > 1e-4
                else state["open"] - state["waiting"]
            )
            self.result["batch"] = round(max(mean - (not self._is_waiting), 0), 2)
            self.result["prefilled_bytes"] = state["prefilled"] - joined["prefilled"]

    def _described(self) -> Json:
        model = self.request.model if self.request and self.is_inference else ""
        # A name that was never served may be any text.
        name = re.sub(r'[\0-\x1f"\\]', "_", model[:128]) if model in self._pod.models else "?"
        name = name.encode(errors="replace")[:128].decode(errors="ignore")
        self.record.update(model=name, started_at=round(self._started, 6))
        return self.record

    def _client(self) -> str:
        address = (
            self.headers.get(b"x-forwarded-for", b"").partition(b",")[0]
            or (self.scope.get("client") or [""])[0]
        )
        marks = [address, *map(self.headers.get, (b"authorization", b"x-api-key", b"user-agent"))]
        return hashlib.sha256(self._log.salt + repr(marks).encode()).hexdigest()[:8]
