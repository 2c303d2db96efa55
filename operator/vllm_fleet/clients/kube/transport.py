"""The one place that calls the official client. JSON in, JSON or a KubeError out."""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import aiohttp
import orjson
from kubernetes.aio.client import ApiClient, Configuration

from vllm_fleet.clients.kube.errors import KubeError, Silent, Unreachable, error_for
from vllm_fleet.clients.kube.fence import Fence
from vllm_fleet.clients.kube.identity import Authenticator, Identity
from vllm_fleet.clients.kube.kubeconfig import Profile
from vllm_fleet.clients.kube.network import api_proxy, tls_context
from vllm_fleet.clients.kube.resources import Object
from vllm_fleet.util.redaction import redact

REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=10)
THROTTLED_RETRIES = 3
LONGEST_THROTTLED_WAIT_SECONDS = 5

Query = Mapping[str, str | int | None]
"""`as` names the kind to convert the reply to, and is sent in the Accept header."""


class KubeTransport:
    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.authenticator = Authenticator(profile)
        self.fence = Fence()
        self._client: Any = None
        self._certificate: bytes | None = None

    async def open(self) -> None:
        """Find bad credentials and certificates now rather than at the first request."""
        await self._client_for(await self.authenticator.identity())

    async def close(self) -> None:
        if self._client is not None:
            await self._client.close()

    async def request(
        self, method: str, path: str, query: Query, body: Any = None, content_type: str = "application/json"
    ) -> Object:
        with nullcontext() if method == "GET" else self.fence.writing(), self._network_errors():
            async with await self._send(method, path, query, body, content_type, REQUEST_TIMEOUT) as response:
                return self._decode(await response.read())

    async def stream(self, path: str, query: Query, timeout: aiohttp.ClientTimeout) -> AsyncGenerator[Object]:
        with self._network_errors():
            async with await self._send("GET", path, query, None, "application/json", timeout) as response:
                pending = b""
                try:
                    async for chunk in response.content.iter_any():  # readline() limits an object's size.
                        *lines, pending = (pending + chunk).split(b"\n")
                        for line in filter(None, lines):
                            yield self._decode(line)
                except TimeoutError as error:
                    raise Silent(f"the API server at {self._shown_server} has gone silent") from error

    async def download(self, path: str, query: Query) -> AsyncGenerator[bytes]:
        """A reply that is not JSON, in chunks."""
        with self._network_errors():
            async with await self._send(
                "GET", path, query, None, "application/json", REQUEST_TIMEOUT
            ) as response:
                async for chunk in response.content.iter_any():
                    yield chunk

    async def _send(
        self,
        method: str,
        path: str,
        query: Query,
        body: Any,
        content_type: str,
        timeout: aiohttp.ClientTimeout,
    ) -> aiohttp.ClientResponse:
        parameters = [(name, value) for name, value in query.items() if value is not None and name != "as"]
        accept = "application/json"
        if kind := query.get("as"):
            accept = f"{accept};as={kind};g=meta.k8s.io;v=v1,{accept}"
        renewed, retries = False, THROTTLED_RETRIES
        while True:
            identity = await self.authenticator.identity()
            client = await self._client_for(identity)
            headers = {"Accept": accept, "Content-Type": content_type, **identity.headers}
            request = await client.param_serialize(
                method, path, query_params=parameters, header_params=headers, body=body
            )
            reply = await client.call_api(*request, _request_timeout=timeout)
            response: aiohttp.ClientResponse = reply.response
            if response.status < 300:
                return response
            error = await _error_from(response)
            # Both refusals come before the server acts, so writes are safe to send again too.
            if response.status == 401 and not renewed:
                self.authenticator.reject(identity)
                renewed = True
            elif response.status == 429 and retries:
                retries -= 1
                wait = response.headers.get("Retry-After", "")
                await asyncio.sleep(min(int(wait) if wait.isdecimal() else 1, LONGEST_THROTTLED_WAIT_SECONDS))
            else:
                raise error

    async def _client_for(self, identity: Identity) -> Any:
        if self._client is None or identity.certificate != self._certificate:
            configuration = Configuration(
                host=self.profile.server,
                proxy=api_proxy(self.profile),
                client_session_kwargs={"trust_env": False},  # Or ~/.netrc would compete with our token.
                trace_configs=[self._last_check()],
            )
            client = ApiClient(configuration)
            client.user_agent = "vllm-fleet"
            client.rest_client.ssl_context = tls_context(self.profile, identity)
            previous, self._client, self._certificate = self._client, client, identity.certificate
            if previous is not None:
                await previous.close()  # Its connections would go on presenting the old certificate.
        return self._client

    def _last_check(self) -> aiohttp.TraceConfig:
        """A write may wait long for credentials, a connection or a retry. This runs as its body leaves."""

        async def check(
            _session: object, _context: object, sent: aiohttp.TraceRequestChunkSentParams
        ) -> None:
            if sent.method != "GET":
                self.fence.check()

        trace = aiohttp.TraceConfig()
        trace.on_request_chunk_sent.append(check)
        return trace

    def _decode(self, payload: bytes) -> Object:
        if (document := _json_object(payload)) is None:
            raise Unreachable(f"{self._shown_server} did not answer like a Kubernetes API server")
        return document

    @contextmanager
    def _network_errors(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError as error:
            raise Unreachable(f"the API server at {self._shown_server} did not answer in time") from error
        except (aiohttp.ClientError, OSError) as error:
            cause = redact(" ".join(str(error).split()), strict=False)
            raise Unreachable(f"cannot reach the API server at {self._shown_server}: {cause}") from error

    @property
    def _shown_server(self) -> str:
        return redact(self.profile.server, strict=False)  # A kubeconfig's URL may hold a login.


async def _error_from(response: aiohttp.ClientResponse) -> KubeError:
    async with response:
        status = _json_object(await response.read()) or {}
    fallback = f"the API server answered {response.status} {response.reason}"
    return error_for(response.status, str(status.get("message") or fallback))


def _json_object(payload: bytes) -> Object | None:
    try:
        document = orjson.loads(payload)
    except ValueError:
        return None
    return document if isinstance(document, dict) else None
