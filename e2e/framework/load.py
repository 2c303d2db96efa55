"""Streaming load that counts every request which does not arrive whole."""

import asyncio
import copy
import json
import threading
import time
import urllib.error
import urllib.request
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import cycle
from types import SimpleNamespace
from typing import Any, Self

import aiohttp

_PAUSE_AFTER_LOSS = 0.05  # Or a refused port would be hit in a tight loop.


@dataclass
class Counts:
    sent: int = 0
    whole: int = 0
    reused: int = 0  # Sent on a connection that had carried a request before.
    longest_stream: float = 0.0  # In seconds, among the whole ones.
    longest_silence: float = 0.0  # In seconds, between the ends of two whole ones.
    causes: Counter[str] = field(default_factory=Counter)
    fingerprints: Counter[str] = field(default_factory=Counter)

    @property
    def lost(self) -> int:
        return self.causes.total()

    @property
    def in_flight(self) -> int:
        return self.sent - self.whole - self.lost


class LostRequestError(Exception):
    """A reply that is not whole."""


@dataclass(eq=False)
class Load:
    """Sends streamed requests from a thread of its own, from entering the context until leaving it.

    Every other client keeps one connection; the rest open one per request. None retries: aiohttp resends
    only idempotent requests after a stale connection, and these are all POSTs.
    """

    url: str
    model: str
    clients: int = 8
    prompt: str = "Tell me a story about the river"
    tokens: int = 8
    long_streams: int = 0  # Further clients, whose every request is `long_tokens` long.
    long_tokens: int = 500
    headers: Mapping[str, str] = field(default_factory=dict)
    name: str = "load"  # The x-lab-client header, by which an engine counts what reached it.
    deadline: float | None = None  # Per request. By default 30 s, and a tenth of a second for each token.
    # With a Content-Length, Traefik may cut a reply that begins before it has read past the request's end:
    # https://github.com/traefik/traefik/issues/11767
    chunked: bool = False
    max_requests: int = 100_000
    max_seconds: float = 900

    def __post_init__(self) -> None:
        self._counts = Counts()
        self._changed = threading.Condition()
        self._stop_at = 0.0
        self._answered_at: float | None = None
        self._crash: Exception | None = None
        self._thread = threading.Thread(target=self._run, name="load", daemon=True)

    def __enter__(self) -> Self:
        self._stop_at = time.monotonic() + self.max_seconds
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Send no more, and let the running streams finish."""
        self._stop_at = 0.0
        self._thread.join()
        if self._crash:
            raise self._crash

    @property
    def counts(self) -> Counts:
        """A consistent copy of the live counters."""
        with self._changed:
            return copy.deepcopy(self._counts)

    def wait_until(self, condition: Callable[[Counts], object], timeout: float = 60) -> Counts:
        with self._changed:
            if not self._changed.wait_for(lambda: condition(self._counts), timeout):
                raise TimeoutError(f"after {timeout} s the load stands at {self._counts}")
            return self.counts

    def _run(self) -> None:
        try:
            asyncio.run(self._run_clients())
        except Exception as error:  # Raised on exit: a load that died must not pass as "nothing lost".
            self._crash = error

    async def _run_clients(self) -> None:
        lengths = [self.tokens] * self.clients + [self.long_tokens] * self.long_streams
        await asyncio.gather(*(self._client(tokens, reuse=at % 2 == 0) for at, tokens in enumerate(lengths)))

    async def _client(self, tokens: int, *, reuse: bool) -> None:
        trace = aiohttp.TraceConfig()
        trace.on_connection_reuseconn.append(self._on_reuse)
        common = {"model": self.model, "max_tokens": tokens, "ignore_eos": True, "stream": True}
        requests = cycle(
            [
                ("/v1/chat/completions", common | {"messages": [{"role": "user", "content": self.prompt}]}),
                ("/v1/completions", common | {"prompt": self.prompt}),
            ]
        )
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=1, force_close=not reuse),
            headers={"x-lab-client": self.name, **self.headers},
            timeout=aiohttp.ClientTimeout(total=self.deadline or 30 + tokens / 10),
            trace_configs=[trace],
        ) as session:
            while time.monotonic() < self._stop_at and self._counts.sent < self.max_requests:
                if not await self._send(session, *next(requests)):
                    await asyncio.sleep(_PAUSE_AFTER_LOSS)

    async def _send(self, session: aiohttp.ClientSession, path: str, body: Mapping[str, object]) -> bool:
        with self._changed:
            self._counts.sent += 1
            self._changed.notify_all()
        started = time.monotonic()
        try:
            url = self.url.rstrip("/") + path
            async with session.post(url, json=body, chunked=self.chunked or None) as response:
                fingerprint = await _read_stream(response)
        except (LostRequestError, aiohttp.ClientError, OSError, ValueError) as error:
            with self._changed:
                self._counts.causes[_cause(error)] += 1
                self._changed.notify_all()
            return False
        with self._changed:
            self._counts.whole += 1
            self._counts.fingerprints[fingerprint] += 1
            now = time.monotonic()
            self._counts.longest_stream = max(self._counts.longest_stream, now - started)
            self._counts.longest_silence = max(self._counts.longest_silence, now - (self._answered_at or now))
            self._answered_at = now
            self._changed.notify_all()
        return True

    async def _on_reuse(self, _session: aiohttp.ClientSession, _context: SimpleNamespace, _: object) -> None:
        with self._changed:
            self._counts.reused += 1


def chat(url: str, model: str, text: str, api_key: str | None = None) -> str:
    """One question, and the model's answer."""

    async def ask() -> Any:
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        body = {"model": model, "messages": [{"role": "user", "content": text}], "max_tokens": 24}
        async with (
            aiohttp.ClientSession(
                headers=headers, timeout=aiohttp.ClientTimeout(total=60, connect=2)
            ) as session,
            session.post(url.rstrip("/") + "/v1/chat/completions", json=body) as response,
        ):
            if response.status != 200:
                raise LostRequestError(f"HTTP {response.status}: {await response.text()}")
            return await response.json()

    return str(asyncio.run(ask())["choices"][0]["message"]["content"]).strip()


def http_status(url: str) -> int:
    try:
        with urllib.request.urlopen(url, timeout=30) as reply:
            return int(reply.status)
    except urllib.error.HTTPError as error:
        with error:
            return error.code


async def _read_stream(response: aiohttp.ClientResponse) -> str:
    """Read to the end, and return the fingerprint of the build that answered."""
    if response.status != 200:
        raise LostRequestError(f"HTTP {response.status}")
    fingerprint, finish_reason, done = "unknown", None, False
    async for line in response.content:
        if not line.startswith(b"data:"):
            continue
        data = line.removeprefix(b"data:").strip()
        if done := data == b"[DONE]":
            continue
        chunk = json.loads(data)
        if "error" in chunk:
            raise LostRequestError("error event in the stream")
        fingerprint = chunk.get("system_fingerprint") or fingerprint
        for choice in chunk.get("choices", []):
            finish_reason = choice.get("finish_reason") or finish_reason
    if finish_reason not in ("stop", "length"):
        raise LostRequestError(f"finish reason {finish_reason}")
    if not done:
        raise LostRequestError("no [DONE]")
    return fingerprint


def _cause(error: Exception) -> str:
    if isinstance(error, LostRequestError):
        return str(error)
    if isinstance(error, TimeoutError):
        return "deadline passed"
    return f"{type(error).__name__}: {error}"
