"""JSON from a hub, with bounded bodies and a token that stays on its host."""

import json
import urllib.request
from typing import Any

import aiohttp
from yarl import URL

MAX_BODY_BYTES = 4 * 2**20
MAX_REDIRECTS = 4


class HubUnreachable(Exception):
    """No usable answer. It has no message, since aiohttp's can quote a header or a proxy's password."""


class HubRefused(Exception):
    def __init__(self, status: int, code: str | None) -> None:
        self.status = status
        self.code = code
        """The hub's X-Error-Code."""


async def get_json(session: aiohttp.ClientSession, url: URL, token: str | None) -> Any:
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        for _ in range(MAX_REDIRECTS + 1):
            request = session.get(url, headers=headers, allow_redirects=False, proxy=_proxy_for(url))
            async with request as response:
                if response.status == 200:
                    return json.loads(await _read(response))
                if response.status in (401, 403, 404):
                    raise HubRefused(response.status, response.headers.get("X-Error-Code"))
                if response.status not in (301, 302, 303, 307, 308):
                    break
                target = url.join(URL(response.headers["Location"], encoded=True))
            # The hub serves small files itself. Following it elsewhere would let it aim us at any host.
            if (target.scheme, target.host, target.port) != (url.scheme, url.host, url.port):
                break
            url = target
    except (aiohttp.ClientError, OSError, ValueError, KeyError, RecursionError):
        raise HubUnreachable from None
    raise HubUnreachable


async def _read(response: aiohttp.ClientResponse) -> bytearray:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise HubUnreachable
    return body


def _proxy_for(url: URL) -> str | None:
    """From HTTPS_PROXY and its kin. aiohttp's `trust_env` would also send logins from ~/.netrc."""
    proxy = urllib.request.getproxies().get(url.scheme)
    is_local = url.host in ("localhost", "127.0.0.1", "::1")
    if not proxy or is_local or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
