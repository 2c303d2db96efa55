"""Resolves an image reference to its digest and the config of each Linux platform."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Self

from vllm_fleet.clients.registry import documents
from vllm_fleet.clients.registry.credentials import Credential, Keychain
from vllm_fleet.clients.registry.documents import Document
from vllm_fleet.clients.registry.errors import (
    ImageAccessDenied,
    ImageInvalid,
    ImageNotFound,
    RegistryError,
    RegistryUnavailable,
)
from vllm_fleet.clients.registry.platforms import Platform, find_platform
from vllm_fleet.clients.registry.repository import Repository
from vllm_fleet.clients.registry.settings import Location, RegistrySettings
from vllm_fleet.clients.registry.throttle import Sleep, Throttle
from vllm_fleet.clients.registry.transport import Transport
from vllm_fleet.compat.images.reference import ImageReference
from vllm_fleet.util.cache import Clock, ExpiringCache

__all__ = ["RegistryClient", "RegistrySettings", "ResolvedImage"]

LOOKUP_SECONDS = 30.0
TAG_SECONDS = 5.0  # Enough to absorb a burst of reconciles; a later edit sees where the tag points then.
DIGEST_SECONDS = 3600.0  # Content never changes, but the right to read it can be revoked.
CACHED_IMAGES = 512
CACHED_TOKENS = 512

_NO_CREDENTIALS = Keychain()
_DEFAULT_SETTINGS = RegistrySettings()


@dataclass(frozen=True)
class ResolvedImage:
    digest: str
    """The top-level digest: the index's, if there is one."""
    configs: Mapping[str, Mapping[str, Any]]
    """The trimmed OCI config of each Linux CPU architecture. Shared between callers: do not modify it."""


@dataclass(frozen=True)
class _Lookup:
    """Also the cache key. It holds the credentials so that one namespace's Secret never serves another."""

    location: Location
    version: str
    credentials: tuple[Credential, ...]


class RegistryClient:
    """Use as an async context manager. One instance serves a whole process."""

    def __init__(
        self, *, clock: Clock = time.monotonic, sleep: Sleep = asyncio.sleep, timeout: float = LOOKUP_SECONDS
    ) -> None:
        self._timeout = timeout
        self._throttle = Throttle(clock, sleep)
        self._images: ExpiringCache[ResolvedImage] = ExpiringCache(CACHED_IMAGES, clock)
        self._tokens: ExpiringCache[str] = ExpiringCache(CACHED_TOKENS, clock)
        self._in_flight: dict[_Lookup, asyncio.Task[ResolvedImage]] = {}

    async def __aenter__(self) -> Self:
        self._transport = Transport(self._throttle)
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._in_flight.values():
            task.cancel()
        await asyncio.gather(*self._in_flight.values(), return_exceptions=True)
        await self._transport.close()

    async def resolve(
        self,
        reference: ImageReference,
        keychain: Keychain = _NO_CREDENTIALS,
        settings: RegistrySettings = _DEFAULT_SETTINGS,
    ) -> ResolvedImage:
        """Raises a RegistryError. A mirror is sent its own credentials, never the original registry's."""
        location = settings.locate(reference)
        lookup = _Lookup(
            location, reference.version, keychain.credentials_for(location.host, location.repository)
        )
        if image := self._images.get(lookup):
            return image
        if lookup not in self._in_flight:
            task = self._in_flight[lookup] = asyncio.create_task(self._fetch_in_time(lookup, reference))
            task.add_done_callback(_silence_unread_error)
        return await asyncio.shield(self._in_flight[lookup])  # One caller's cancellation spares the others.

    async def digest_of(
        self,
        reference: ImageReference,
        keychain: Keychain = _NO_CREDENTIALS,
        settings: RegistrySettings = _DEFAULT_SETTINGS,
    ) -> str | None:
        """Where a tag points now, or None if that cannot be learned. It downloads nothing."""
        with suppress(RegistryError, TimeoutError):
            location = settings.locate(reference)
            async with asyncio.timeout(self._timeout):
                for credential in keychain.credentials_for(location.host, location.repository) or (None,):
                    repository = Repository(self._transport, self._tokens, location, credential)
                    with suppress(ImageAccessDenied, ImageNotFound):
                        return await repository.digest(reference.version)
        return None

    async def platform(
        self, reference: ImageReference, keychain: Keychain, settings: RegistrySettings, cpu: str | None
    ) -> Platform:
        """One platform's layers, and the repository that serves them. Raises a RegistryError."""
        location = settings.locate(reference)
        *others, last = (
            Repository(self._transport, self._tokens, location, credential)
            for credential in keychain.credentials_for(location.host, location.repository) or (None,)
        )
        async with self._in_time(location, reference):
            for repository in others:
                with suppress(ImageAccessDenied, ImageNotFound):
                    return await find_platform(repository, reference.version, cpu)
            return await find_platform(last, reference.version, cpu)

    async def _fetch_in_time(self, lookup: _Lookup, reference: ImageReference) -> ResolvedImage:
        try:
            async with self._in_time(lookup.location, reference):
                return await self._fetch_with_each_credential(lookup)
        finally:
            del self._in_flight[lookup]

    @asynccontextmanager
    async def _in_time(self, location: Location, reference: ImageReference) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._timeout):
                yield
        except TimeoutError:
            problem = f"{location.host} did not answer within {self._timeout:g} s"
            raise RegistryUnavailable(f"{reference}: {problem}") from None
        except RegistryError as error:
            error.args = (f"{reference}: {error}",)
            raise

    async def _fetch_with_each_credential(self, lookup: _Lookup) -> ResolvedImage:
        # Like the kubelet, do not fall back to an anonymous pull: the pod would not get the image either.
        for credential in lookup.credentials[:-1]:
            with suppress(ImageAccessDenied, ImageNotFound):  # Some registries hide what you may not see.
                return await self._fetch(lookup, credential)
        return await self._fetch(lookup, lookup.credentials[-1] if lookup.credentials else None)

    async def _fetch(self, lookup: _Lookup, credential: Credential | None) -> ResolvedImage:
        repository = Repository(self._transport, self._tokens, lookup.location, credential)
        digest, manifest = await repository.manifest(lookup.version)
        by_digest = replace(lookup, version=digest)
        image = self._images.get(by_digest) or ResolvedImage(
            digest, await _linux_configs(repository, manifest)
        )
        self._images.put(lookup, image, TAG_SECONDS)
        self._images.put(by_digest, image, DIGEST_SECONDS)
        return image


async def _linux_configs(repository: Repository, manifest: Document) -> dict[str, Document]:
    found: list[tuple[str, Document]] = []
    if documents.is_index(manifest):
        for architecture, digest in documents.linux_manifests(manifest):
            with suppress(ImageNotFound):  # A copied index often lacks the platforms that nobody needed.
                _, platform_manifest = await repository.manifest(digest)
                found.append((architecture, await repository.config(platform_manifest)))
    else:
        found.append(("", await repository.config(manifest)))

    configs: dict[str, Document] = {}
    for listed_as, config in found:
        if config["os"] == "linux" and (architecture := listed_as or config["architecture"]):
            configs.setdefault(architecture, config)
    if not configs:
        raise ImageInvalid("it has no Linux platform")
    return configs


def _silence_unread_error(task: asyncio.Task[ResolvedImage]) -> None:
    """When every caller has been cancelled, asyncio would log the failure as never retrieved."""
    if not task.cancelled():
        task.exception()
