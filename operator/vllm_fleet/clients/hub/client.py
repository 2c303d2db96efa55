"""Asks the hub about a model."""

import asyncio
import hashlib
import json
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self
from urllib.parse import quote

from yarl import URL

from vllm_fleet.clients.http import HttpClient, HttpError, same_origin
from vllm_fleet.compat.models.model import ModelFacts, model_facts
from vllm_fleet.compat.models.source import HubError
from vllm_fleet.util.cache import ExpiringCache

DEFAULT_ENDPOINT = "https://huggingface.co"
TIMEOUT_SECONDS = 5.0
CACHE_SECONDS = 60.0
_CACHE_SIZE = 1024


class _Refused(Exception):
    def __init__(self, status: int, code: str | None) -> None:
        self.status = status
        self.code = code
        """The hub's X-Error-Code."""


class HubClient:
    """For the hub that HF_ENDPOINT names in our own environment. A spec never chooses the host."""

    def __init__(self, timeout: float = TIMEOUT_SECONDS, clock: Callable[[], float] = time.monotonic) -> None:
        self.endpoint = (os.environ.get("HF_ENDPOINT") or DEFAULT_ENDPOINT).rstrip("/")
        self._is_offline = os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "yes", "on")
        self._timeout = timeout
        self._cache: ExpiringCache[ModelFacts] = ExpiringCache(_CACHE_SIZE, clock)

    async def __aenter__(self) -> Self:
        self._http = HttpClient()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.close()

    async def describe(self, name: str, revision: str, token: str | None) -> ModelFacts | HubError:
        if self._is_offline:
            return HubError.UNREACHABLE
        token = token.strip() if token else None
        key = (name, revision, hashlib.sha256((token or "").encode(errors="replace")).digest())
        if facts := self._cache.get(key):
            return facts
        try:
            async with asyncio.timeout(self._timeout):
                facts = await self._read(name, revision, token)
        except (HttpError, TimeoutError):
            return HubError.UNREACHABLE
        except _Refused as refusal:
            if refusal.code == "GatedRepo":
                return HubError.GATED
            # A bare 403 is as likely a proxy's as the hub's.
            return HubError.UNREACHABLE if refusal.status == 403 else HubError.NOT_FOUND
        self._cache.put(key, facts, CACHE_SECONDS)
        return facts

    async def _read(self, name: str, revision: str, token: str | None) -> ModelFacts:
        at = quote(revision, safe="")
        if not at.strip("."):
            raise _Refused(404, None)
        info = await self._get(f"api/models/{name}/revision/{at}?blobs=true", token)
        if not isinstance(info, dict):
            raise HttpError
        commit = commit_in(info)
        config = await self._config(f"{name}/resolve/{commit or at}", token, is_gated=bool(info.get("gated")))
        sizes = _sizes(info.get("siblings"), "rfilename")
        if not sizes:  # Some mirrors ignore blobs=true.
            with suppress(_Refused, HttpError):
                sizes = _sizes(await self._get(f"api/models/{name}/tree/{commit or at}", token), "path")
        return model_facts(commit, config, sizes, _float32_parameters(info))

    async def _config(self, folder: str, token: str | None, *, is_gated: bool) -> dict[str, Any]:
        try:
            config = await self._get(f"{folder}/config.json", token)
        except _Refused as refusal:
            if refusal.status == 404:  # Mistral's own format has none, nor has GGUF.
                return {}
            raise _Refused(refusal.status, "GatedRepo" if is_gated else refusal.code) from None
        return config if isinstance(config, dict) else {}

    async def _get(self, path: str, token: str | None) -> Any:
        def stay_on_the_hub(target: URL) -> None:
            # It serves small files itself. Following it elsewhere would let it aim us at any host.
            if not same_origin(target, url):
                raise HttpError

        headers = {"Authorization": f"Bearer {token}"} if token else {}
        with suppress(ValueError, RecursionError):
            url = URL(f"{self.endpoint}/{path}", encoded=True)
            reply = await self._http.request("GET", url, headers=headers, check_url=stay_on_the_hub)
            if reply.status in (401, 403, 404):
                raise _Refused(reply.status, reply.headers.get("X-Error-Code"))
            if reply.status == 200:
                return json.loads(reply.body)
        raise HttpError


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


def commit_in(info: dict[str, Any]) -> str | None:
    """Of a hub's description of a model."""
    return info["sha"] if re.fullmatch("[0-9a-f]{40}", str(info.get("sha"))) else None
