"""Asks a hub that a pod names for a commit. A spec chooses the host, so it gets no token."""

import asyncio
import re
import time
from contextlib import suppress
from urllib.parse import quote

from yarl import URL

from vllm_fleet.clients.http import json_object
from vllm_fleet.clients.hub.client import commit_in
from vllm_fleet.clients.registry.errors import RegistryError
from vllm_fleet.clients.registry.settings import RegistrySettings
from vllm_fleet.clients.registry.transport import Throttle, Transport

TIMEOUT_SECONDS = 30.0
_ENDPOINT = re.compile(r"(https?)://([-\w.:\[\]]+)(?:/[-\w.~]+)*", re.ASCII)


def may_ask(endpoint: str, settings: RegistrySettings) -> bool:
    """Only where the name of an image could send us too."""
    match = _ENDPOINT.fullmatch(endpoint)
    return match is not None and settings.permits(match[2], plain_http=match[1] == "http")


async def commit_at(endpoint: str, name: str, revision: str) -> str | None:
    transport = Transport(Throttle(time.monotonic, asyncio.sleep))
    try:
        with suppress(RegistryError, TimeoutError, ValueError):
            url = URL(f"{endpoint}/api/models/{name}/revision/{quote(revision, safe='')}", encoded=True)
            async with asyncio.timeout(TIMEOUT_SECONDS):
                reply = await transport.fetch(url, registry=url, headers={})
            return commit_in(json_object(reply.body) or {})
        return None
    finally:
        await transport.close()
