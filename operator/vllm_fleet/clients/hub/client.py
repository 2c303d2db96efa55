"""Asks the hub about a model."""

import asyncio
import hashlib
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self
from urllib.parse import quote

import aiohttp
from yarl import URL

from vllm_fleet.clients.hub.transport import HubRefused, HubUnreachable, get_json
from vllm_fleet.compat.models.model import ModelFacts, model_facts
from vllm_fleet.compat.models.source import HubError

DEFAULT_ENDPOINT = "https://huggingface.co"
TIMEOUT_SECONDS = 5.0
CACHE_SECONDS = 60.0
_CACHE_SIZE = 1024


class HubClient:
    """For the hub that HF_ENDPOINT names in our own environment. A spec never chooses the host."""

    def __init__(self, timeout: float = TIMEOUT_SECONDS, clock: Callable[[], float] = time.monotonic) -> None:
        self.endpoint = (os.environ.get("HF_ENDPOINT") or DEFAULT_ENDPOINT).rstrip("/")
        self._is_offline = os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "yes", "on")
        self._timeout = timeout
        self._clock = clock
        self._cache: dict[tuple[str, str, bytes], tuple[ModelFacts, float]] = {}

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            cookie_jar=aiohttp.DummyCookieJar(),  # A cookie would carry one login over to another.
            headers={"User-Agent": "vllm-fleet", "Accept-Encoding": "identity"},
            auto_decompress=False,
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def describe(self, name: str, revision: str, token: str | None) -> ModelFacts | HubError:
        if self._is_offline:
            return HubError.UNREACHABLE
        token = token.strip() if token else None
        key = (name, revision, hashlib.sha256((token or "").encode(errors="replace")).digest())
        if key in self._cache and self._clock() < self._cache[key][1]:
            return self._cache[key][0]
        try:
            async with asyncio.timeout(self._timeout):
                facts = await self._read(name, revision, token)
        except (HubUnreachable, TimeoutError):
            return HubError.UNREACHABLE
        except HubRefused as refusal:
            if refusal.code == "GatedRepo":
                return HubError.GATED
            # A bare 403 is as likely a proxy's as the hub's.
            return HubError.UNREACHABLE if refusal.status == 403 else HubError.NOT_FOUND
        self._cache[key] = facts, self._clock() + CACHE_SECONDS
        if len(self._cache) > _CACHE_SIZE:
            del self._cache[next(iter(self._cache))]
        return facts

    async def _read(self, name: str, revision: str, token: str | None) -> ModelFacts:
        at = quote(revision, safe="")
        if not at.strip("."):
            raise HubRefused(404, None)
        info = await self._get(f"api/models/{name}/revision/{at}?blobs=true", token)
        if not isinstance(info, dict):
            raise HubUnreachable
        commit = info["sha"] if re.fullmatch("[0-9a-f]{40}", str(info.get("sha"))) else None
        config = await self._config(f"{name}/resolve/{commit or at}", token, is_gated=bool(info.get("gated")))
        sizes = _sizes(info.get("siblings"), "rfilename")
        if not sizes:  # Some mirrors ignore blobs=true.
            with suppress(HubRefused, HubUnreachable):
                sizes = _sizes(await self._get(f"api/models/{name}/tree/{commit or at}", token), "path")
        return model_facts(commit, config, sizes, _float32_parameters(info))

    async def _config(self, folder: str, token: str | None, *, is_gated: bool) -> dict[str, Any]:
        try:
            config = await self._get(f"{folder}/config.json", token)
        except HubRefused as refusal:
            if refusal.status == 404:  # Mistral's own format has none, nor has GGUF.
                return {}
            raise HubRefused(refusal.status, "GatedRepo" if is_gated else refusal.code) from None
        return config if isinstance(config, dict) else {}

    async def _get(self, path: str, token: str | None) -> Any:
        try:
            url = URL(f"{self.endpoint}/{path}", encoded=True)
        except ValueError:
            raise HubUnreachable from None
        return await get_json(self._session, url, token)


def _sizes(files: Any, name_key: str) -> dict[str, int]:
    entries = (each for each in (files if isinstance(files, list) else ()) if isinstance(each, dict))
    return {str(each.get(name_key)): each["size"] for each in entries if _is_count(each.get("size"))}


def _float32_parameters(info: dict[str, Any]) -> int | None:
    with suppress(KeyError, TypeError, AttributeError):
        count = info["safetensors"]["parameters"].get("F32", 0)
        return count if _is_count(count) else None
    return None


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 2**63
