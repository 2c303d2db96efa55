"""HTTP towards servers that we do not trust: vetted destinations, bounded bodies, careful redirects."""

import socket
import urllib.request
import zlib
from collections.abc import Mapping
from dataclasses import dataclass

import aiohttp
from aiohttp.abc import ResolveResult
from yarl import URL

from vllm_fleet.clients.registry.addresses import check_destination, is_loopback, refuse_link_local
from vllm_fleet.clients.registry.errors import ImageInvalid, RegistryUnavailable
from vllm_fleet.clients.registry.throttle import Throttle

MAX_BODY_BYTES = 4 * 2**20  # The manifest size that the distribution spec asks clients to support.
MAX_REDIRECTS = 5
THROTTLED_ATTEMPTS = 4
CONNECT_SECONDS = 5.0
CONNECTIONS_PER_HOST = 100
CHUNK_BYTES = 2**20


class NoConnection(RegistryUnavailable):
    """Connecting failed, for a reason other than a bad certificate."""

    @property
    def code(self) -> str:
        return RegistryUnavailable.__name__


@dataclass(frozen=True, repr=False)
class HttpResponse:
    url: URL
    status: int
    headers: Mapping[str, str]
    challenges: list[str]
    body: bytes
    stream: aiohttp.ClientResponse | None = None
    """In place of the body, if that was asked for. The caller closes it."""


class _VettingResolver(aiohttp.ThreadedResolver):
    """Checks the very addresses that will be dialled, so a DNS name cannot stand in for a refused one."""

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        results = await super().resolve(host, port, family)
        for result in results:
            refuse_link_local(result["host"])
        return results


class Transport:
    def __init__(self, throttle: Throttle) -> None:
        self._throttle = throttle
        self._session = aiohttp.ClientSession(
            # A limit on all hosts together would let one that hangs take every connection.
            connector=aiohttp.TCPConnector(
                resolver=_VettingResolver(), limit=0, limit_per_host=CONNECTIONS_PER_HOST
            ),
            cookie_jar=aiohttp.DummyCookieJar(),  # A session cookie would carry one login over to another.
            headers={"User-Agent": "vllm-fleet", "Accept-Encoding": "identity"},
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
            auto_decompress=False,
            read_bufsize=CHUNK_BYTES,
        )

    async def close(self) -> None:
        await self._session.close()

    async def fetch(
        self,
        url: URL,
        *,
        registry: URL,
        headers: Mapping[str, str],
        form: Mapping[str, str] | None = None,
        method: str = "GET",
        stream: bool = False,
    ) -> HttpResponse:
        """GET, HEAD, or POST `form`, on behalf of `registry`. Rate limits and server errors raise."""
        name = registry.raw_authority if registry.explicit_port else str(registry.host)
        for _ in range(THROTTLED_ATTEMPTS):
            await self._throttle.wait(name)
            reply = await self._follow(method, url, registry, headers, form, stream)
            if reply.status >= 500 or reply.status == 408:
                raise RegistryUnavailable(f"{name} answered HTTP {reply.status}")
            if reply.status != 429:
                return reply
            self._throttle.block(name, reply.headers.get("Retry-After"))
        raise self._throttle.refusal(name)

    async def _follow(
        self,
        method: str,
        url: URL,
        registry: URL,
        headers: Mapping[str, str],
        form: Mapping[str, str] | None,
        stream: bool,
    ) -> HttpResponse:
        for _ in range(MAX_REDIRECTS + 1):
            check_destination(url, registry=registry)
            reply = await self._send(method if form is None else "POST", url, headers, form, stream)
            if reply.status not in (301, 302, 303, 307, 308) or "Location" not in reply.headers:
                return reply
            try:
                # Requoting would break the signature in a storage service's URL.
                target = url.join(URL(reply.headers["Location"], encoded=True))
                leaves = not same_origin(url, target)
            except ValueError:
                raise RegistryUnavailable(f"{url.host} redirected to a malformed URL") from None
            if leaves:
                headers = {name: value for name, value in headers.items() if name != "Authorization"}
                form = None
            url = target
        raise RegistryUnavailable(f"{registry.host} redirected more than {MAX_REDIRECTS} times")

    async def _send(
        self, method: str, url: URL, headers: Mapping[str, str], form: Mapping[str, str] | None, stream: bool
    ) -> HttpResponse:
        # aiohttp's own messages can quote signed URLs and proxy passwords, so none is passed on.
        try:
            response = await self._session.request(
                method, url, headers=headers, data=form, allow_redirects=False, proxy=proxy_for(url)
            )
            if stream and response.status in (200, 206):
                return HttpResponse(url, response.status, response.headers, [], b"", response)
            async with response:
                body = await _read(response) if response.status == 200 else b""
                challenges = response.headers.getall("WWW-Authenticate", [])
                return HttpResponse(url, response.status, response.headers, challenges, body)
        except aiohttp.ClientConnectorCertificateError as error:
            reason = getattr(error.certificate_error, "verify_message", "verification failed")
            raise RegistryUnavailable(
                f"the TLS certificate of {url.host} is not trusted: {reason}",
                fix="Add the registry's certificate authority to the bundle that SSL_CERT_FILE names.",
            ) from None
        except aiohttp.ClientConnectorError as error:
            reason = error.os_error.strerror or type(error.os_error).__name__
            raise NoConnection(f"cannot connect to {error.host}:{error.port}: {reason}") from None
        except aiohttp.ConnectionTimeoutError:
            raise NoConnection(f"cannot connect to {url.host}:{url.port}: timed out") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise RegistryUnavailable(f"the request to {url.host} failed: {type(error).__name__}") from None


def same_origin(one: URL, other: URL) -> bool:
    return (one.scheme, one.host, one.port) == (other.scheme, other.host, other.port)


def proxy_for(url: URL) -> str | None:
    """From HTTPS_PROXY and its kin. aiohttp's `trust_env` would also send logins from ~/.netrc."""
    proxy = urllib.request.getproxies().get(url.scheme)
    if not proxy or is_loopback(url.host or "") or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


async def _read(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            break
    if len(body) <= MAX_BODY_BYTES and response.headers.get("Content-Encoding") in ("gzip", "deflate"):
        try:
            body = bytearray(zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(body, MAX_BODY_BYTES + 1))
        except zlib.error:
            raise ImageInvalid(f"{response.url.host} sent a corrupt compressed document") from None
    if len(body) > MAX_BODY_BYTES:
        raise ImageInvalid(f"{response.url.host} sent a document larger than {MAX_BODY_BYTES // 2**20} MiB")
    return bytes(body)
