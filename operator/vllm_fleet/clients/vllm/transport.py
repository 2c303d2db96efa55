"""HTTP to one pod, with limits on time and size."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypeVar

import aiohttp
from aiohttp.http_exceptions import HttpProcessingError

from vllm_fleet.api.names import ACCESS_HEADER, POD_HEADER
from vllm_fleet.clients.http import json_object
from vllm_fleet.clients.vllm.endpoint import Endpoint
from vllm_fleet.clients.vllm.failures import (
    Broken,
    Disconnected,
    EngineError,
    EngineUnreachable,
    Hung,
    KeyRefused,
    Refused,
)
from vllm_fleet.util.redaction import excerpt, redact

Json = dict[str, Any]
T = TypeVar("T")

MAX_REPLY_BYTES = 16 * 1024 * 1024
_CONNECT_SECONDS = 5.0
_DETAIL_LENGTH = 200


class EngineTransport:
    def __init__(
        self, session: aiohttp.ClientSession, endpoint: Endpoint, timeout: float, *, attempts: int = 1
    ) -> None:
        """A request that the pod fails is sent up to `attempts` times, unless it hung."""
        self.answered = 0
        self.failed_at_first = 0
        """The engine's own failures of requests that it then answered."""
        self._attempts = attempts
        self._session = session
        self._endpoint = endpoint
        self._pod = endpoint.name
        self._timeout = timeout

    async def text(self, path: str) -> str:
        async with self._exchange(path, None) as response:
            return (await self._read(path, response)).decode(errors="replace")

    async def json(self, path: str, body: Json | None = None) -> Json:
        return await self._with_retries(partial(self._json, path, body))

    async def events(self, path: str, body: Json) -> list[tuple[float, Json]]:
        """The events of a stream that ran to `[DONE]`, each with the seconds from request to arrival."""
        return await self._with_retries(partial(self._events, path, body))

    async def _with_retries(self, request: Callable[[], Awaitable[T]]) -> T:
        failures: list[EngineError] = []
        while len(failures) < self._attempts:
            try:
                reply = await request()
            except EngineError as error:
                failures.append(error)
                if not isinstance(error, Broken) or isinstance(error, Hung):
                    break
            else:
                self.answered += 1
                self.failed_at_first += sum(not isinstance(each, Disconnected) for each in failures)
                return reply
        raise failures[0]  # A later one may only show what the first has left of the pod.

    async def _json(self, path: str, body: Json | None) -> Json:
        async with self._exchange(path, body) as response:
            document = self._parse(path, await self._read(path, response))
        if error := _error_in(document):
            # Old releases refuse a route inside HTTP 200.
            code = error.get("code")
            raise self._failure(path, code if isinstance(code, int) else 500, error)
        return document

    async def _events(self, path: str, body: Json) -> list[tuple[float, Json]]:
        clock = asyncio.get_running_loop().time
        started = clock()
        events: list[tuple[float, Json]] = []
        async with self._exchange(path, body) as response:
            async for line in response.content:
                self._check_size(path, response)
                if not line.startswith(b"data:"):
                    continue
                payload = line.removeprefix(b"data:").strip()
                if payload == b"[DONE]":
                    await self._read(path, response)  # Or the engine would take us for gone.
                    return events
                event = self._parse(path, payload)
                if error := _error_in(event):
                    raise Broken(self._pod, f"cut a stream from {path} with an error", self._quote(error))
                events.append((clock() - started, event))
        raise Broken(self._pod, f"cut a stream from {path}")

    @asynccontextmanager
    async def _exchange(self, path: str, body: Json | None) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with asyncio.timeout(self._timeout), await self._send(path, body) as response:
                if response.status != 200:
                    raise self._failure(path, response.status, _explanation(await self._read(path, response)))
                yield response
        except TimeoutError:
            raise Hung(self._pod, f"did not finish a request to {path} in {self._timeout:g} s") from None
        except (aiohttp.ClientError, HttpProcessingError, ValueError) as error:
            # Not chained: aiohttp's errors carry the request's headers.
            raise Disconnected(self._pod, f"broke off its reply from {path}", type(error).__name__) from None

    async def _send(self, path: str, body: Json | None) -> aiohttp.ClientResponse:
        # An idle connection that the engine closes just as we reuse it would look like a broken build.
        headers = {"Connection": "close"}
        if key := self._endpoint.api_key:
            headers["Authorization"] = f"Bearer {key}"
        if self._endpoint.has_request_log:
            headers[POD_HEADER] = self._endpoint.uid
        if token := self._endpoint.access_token:
            headers[ACCESS_HEADER] = token
        try:
            return await self._session.request(
                "GET" if body is None else "POST",
                self._endpoint.url.rstrip("/") + path,
                json=body,
                headers=headers,
                allow_redirects=False,
                raise_for_status=False,
                timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
            )
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL):
            hint = "a NetworkPolicy must let the operator reach it"
            raise EngineUnreachable(self._pod, f"cannot be reached at {self._endpoint.url}", hint) from None
        except ValueError:
            raise EngineUnreachable(
                self._pod, "has an API key with a line break or control character"
            ) from None

    async def _read(self, path: str, response: aiohttp.ClientResponse) -> bytes:
        parts = []
        async for part in response.content.iter_any():
            self._check_size(path, response)
            parts.append(part)
        return b"".join(parts)

    def _check_size(self, path: str, response: aiohttp.ClientResponse) -> None:
        if response.content.total_bytes > MAX_REPLY_BYTES:
            raise Broken(self._pod, f"sent more than {MAX_REPLY_BYTES >> 20} MiB from {path}")

    def _parse(self, path: str, payload: bytes) -> Json:
        if (document := json_object(payload)) is None:
            raise Broken(self._pod, f"sent something other than a JSON object from {path}")
        return document

    def _failure(self, path: str, status: int, error: Json) -> EngineError:
        what = f"answered {path} with HTTP {status}"
        if status == 401:
            return KeyRefused(self._pod, f"{what}: check engine.apiKeySecretRef")
        if status == 403:  # vLLM itself never does.
            return EngineUnreachable(self._pod, what, "a proxy or a mesh's policy must let the operator in")
        if status in (502, 503, 504) and "message" not in error:
            return Disconnected(self._pod, what)
        if 300 <= status < 400 or status == 429:
            return EngineUnreachable(self._pod, what)
        kind = Refused if 400 <= status < 500 or status == 501 else Broken
        return kind(self._pod, what, self._quote(error))

    def _quote(self, error: Json) -> str:
        words = str(error.get("message") or error.get("detail") or "")
        words = redact(words, known=filter(None, [self._endpoint.api_key]))
        return "".join(filter(str.isprintable, excerpt(" ".join(words.split()), 0, _DETAIL_LENGTH)))


def _error_in(document: Json) -> Json | None:
    """Newer releases nest an error under "error"; older ones make it the document."""
    error = document.get("error") or (document if document.get("object") == "error" else None)
    return error if error is None or isinstance(error, dict) else {"message": error}


def _explanation(payload: bytes) -> Json:
    document = json_object(payload) or {}
    return _error_in(document) or document
