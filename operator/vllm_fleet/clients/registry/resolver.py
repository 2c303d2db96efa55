"""Reads images as their pods would pull them, for the controllers, the webhook and the command line."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakValueDictionary

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding
from vllm_fleet.clients.kube.errors import KubeError
from vllm_fleet.clients.kube.resources import SECRETS, SERVICE_ACCOUNTS
from vllm_fleet.clients.kube.tasks import backoff
from vllm_fleet.clients.registry import errors
from vllm_fleet.clients.registry.client import DIGEST_SECONDS, RegistryClient, RegistrySettings
from vllm_fleet.clients.registry.credentials import Keychain
from vllm_fleet.compat.images.image import cuda_env
from vllm_fleet.compat.images.reference import ImageReference, InvalidReference
from vllm_fleet.manifests.revision import ImagePin
from vllm_fleet.util.cache import Clock, ExpiringCache
from vllm_fleet.workloads.gpu_pod import ImageRequest

if TYPE_CHECKING:
    from vllm_fleet.clients.kube.client import Kube

logger = logging.getLogger(__name__)

TAG_SECONDS = 60.0
# How long past its time a result serves unchecked. A nightly Job must not get yesterday's.
GRACE_SECONDS = 60.0
FIRST_RETRY_SECONDS = 2.0
LONGEST_RETRY_SECONDS = 60.0
CACHED_RESULTS = 2048
LARGEST_PIN_BYTES = 32 * 2**10
LONGEST_REFERENCE = 1024
LONGEST_SECRET_NAMES = 2048
# A registry gets an eighth of each limit, so that one that hangs leaves room for the others.
RUNNING, RUNNING_PER_REGISTRY = 64, 8
PENDING, PENDING_PER_REGISTRY = 1024, 128

_TRY_AGAIN = "Try again in a moment."
_CORRECT_IT = "Correct the image's name."
_CAUSES = {
    errors.ImageNotFound: "its registry does not have it",
    errors.ImageAccessDenied: "its registry denies access, or has no such repository",
    errors.ImageInvalid: "it is not a Linux container image that we can use",
    errors.RegistryNotAllowed: "it leads to an address that is never contacted",
    errors.InvalidPullSecret: "one of the pod's pull Secrets is malformed",
}


class _Key(NamedTuple):
    request: ImageRequest
    """For one image."""
    settings: RegistrySettings


@dataclass(frozen=True)
class _Cached:
    result: ImagePin | Finding
    fresh_until: float
    failures: int = 0
    is_refusal: bool = False
    """The registry said no, which a push or a new Secret may have changed by the next time we ask."""


class _Lookup(NamedTuple):
    task: asyncio.Task[None]
    started: float


class ImageResolver:
    """`on_lookup` hears how each lookup in the background ended: Found, or the code of its Finding."""

    def __init__(
        self,
        registry: RegistryClient,
        keychain_for: Callable[[ImageRequest], Awaitable[Keychain]],
        clock: Clock = time.monotonic,
        on_lookup: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._registry = registry
        self._keychain_for = keychain_for
        self._clock = clock
        self._on_lookup = on_lookup
        self._cache: ExpiringCache[_Cached] = ExpiringCache(CACHED_RESULTS, clock)
        self._lookups: dict[_Key, _Lookup] = {}
        self._pending: Counter[str] = Counter()
        self._slots = asyncio.Semaphore(RUNNING)
        self._registry_slots: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def resolve(
        self, request: ImageRequest, settings: RegistrySettings, *, wait: float | None = None
    ) -> dict[str, ImagePin | Finding]:
        """Each image's pin, or why there is none.

        By default it asks now, gives the whole cause of a failure, and leaves the retry to the caller.

        With `wait` it is fit for anybody's pod. It serves recent results, refreshes and retries them in the
        background, and waits for a lookup until that is `wait` seconds old, so a hanging registry costs that
        once. A pod's author chooses which host we call, so nothing that the host said is repeated.
        """
        keys = {image: _Key(request.with_images([image]), settings) for image in request.images}
        if wait is None:
            return dict(zip(keys, await asyncio.gather(*map(self._read_now, keys.values())), strict=True))
        found = {image: self._cached_or_started(key) for image, key in keys.items()}
        if awaited := [each for each in found.values() if isinstance(each, _Lookup)]:
            timeout = max(lookup.started for lookup in awaited) + wait - self._clock()
            if timeout > 0:
                await asyncio.wait([lookup.task for lookup in awaited], timeout=timeout)
        return {
            image: self._latest(keys[image]) if isinstance(each, _Lookup) else each
            for image, each in found.items()
        }

    async def digest_of(
        self, request: ImageRequest, tag: ImageReference, settings: RegistrySettings
    ) -> str | None:
        """Where the tag points now, asked with the request's credentials. Raises if those cannot be read."""
        return await self._registry.digest_of(tag, await self._keychain_for(request), settings)

    async def aclose(self) -> None:
        tasks = [lookup.task for lookup in self._lookups.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _read(self, key: _Key, known: ImagePin | None = None) -> ImagePin:
        reference = ImageReference.parse(key.request.images[0])
        keychain = await self._keychain_for(key.request)
        # Asking where a tag points does not count against Docker Hub's limit on pulls.
        if known and await self._registry.digest_of(reference, keychain, key.settings) == known.digest:
            return known
        image = await self._registry.resolve(reference, keychain, key.settings)
        return ImagePin(digest=image.digest, env=cuda_env(image.configs))

    async def _read_now(self, key: _Key) -> ImagePin | Finding:
        try:
            return await self._read(key)
        except (InvalidReference, errors.RegistryError, KubeError) as error:
            return _full_cause(error)

    def _cached_or_started(self, key: _Key) -> ImagePin | Finding | _Lookup:
        cached = self._cache.get(key)
        if cached and self._clock() < cached.fresh_until:
            return cached.result
        lookup = self._lookups.get(key) or self._start(key, cached)
        if cached and isinstance(lookup, Finding):
            return cached.result
        if cached and not cached.is_refusal and self._clock() < cached.fresh_until + GRACE_SECONDS:
            return cached.result
        return lookup

    def _latest(self, key: _Key) -> ImagePin | Finding:
        if cached := self._cache.get(key):
            return cached.result
        image = key.request.images[0]
        return _cannot_read(Code.REGISTRY_SLOW, image, "its registry has not answered yet", _TRY_AGAIN)

    def _start(self, key: _Key, last: _Cached | None) -> _Lookup | Finding:
        image = key.request.images[0]
        if len(image) > LONGEST_REFERENCE:
            cause = f"its name is longer than {LONGEST_REFERENCE} characters"
            return _cannot_read(Code.INVALID_IMAGE, f"{image[:40]!r}...", cause, _CORRECT_IT)
        if len(repr((key.request.pull_secrets, key.request.service_account))) > LONGEST_SECRET_NAMES:
            return _unreadable_secrets("the pod names too many")
        try:
            reference = ImageReference.parse(image)
            host = key.settings.locate(reference).host
        except (InvalidReference, errors.RegistryNotAllowed) as error:
            return _full_cause(error)
        if len(self._lookups) >= PENDING or self._pending[host] >= PENDING_PER_REGISTRY:
            self._on_lookup(Code.TOO_MANY_LOOKUPS)
            cause = "too many other images are waiting to be read"
            return _cannot_read(Code.TOO_MANY_LOOKUPS, image, cause, _TRY_AGAIN)

        def finished(_: asyncio.Task[None]) -> None:
            del self._lookups[key]
            self._pending -= Counter([host])  # Unlike a plain subtraction, this drops a count of zero.

        task = asyncio.create_task(self._refresh(key, reference, host, last))
        task.add_done_callback(finished)
        self._pending[host] += 1
        self._lookups[key] = _Lookup(task, self._clock())
        return self._lookups[key]

    async def _refresh(self, key: _Key, reference: ImageReference, host: str, last: _Cached | None) -> None:
        known = last.result if last and isinstance(last.result, ImagePin) else None
        try:
            async with (
                self._registry_slots.setdefault(host, asyncio.Semaphore(RUNNING_PER_REGISTRY)),
                self._slots,
            ):
                pin = await self._read(key, known)
            if len(pin.model_dump_json()) > LARGEST_PIN_BYTES:
                raise errors.ImageInvalid(f"its CUDA variables are larger than {LARGEST_PIN_BYTES >> 10} KiB")
        except Exception as error:
            is_bug = not isinstance(error, errors.RegistryError | KubeError)
            namespace = key.request.namespace
            logger.warning(
                "Cannot read %s for namespace %s: %s", reference, namespace, error, exc_info=is_bug
            )
            finding = _public_cause(key.request.images[0], error)
            self._on_lookup(finding.code)
            failures = last.failures + 1 if last else 1
            retry = self._clock() + backoff(
                failures, first=FIRST_RETRY_SECONDS, longest=LONGEST_RETRY_SECONDS
            )
            if isinstance(error, errors.RegistryError) and not isinstance(error, errors.RegistryUnavailable):
                cached = _Cached(finding, retry, failures, is_refusal=True)
            else:  # An outage says nothing about the image.
                cached = _Cached(known or finding, retry, failures)
        else:
            self._on_lookup("Found")
            cached = _Cached(pin, self._clock() + (DIGEST_SECONDS if reference.digest else TAG_SECONDS))
        self._cache.put(key, cached)


async def read_pull_secrets(
    kube: "Kube", request: ImageRequest, on_missing: Callable[[str], None] = lambda _: None
) -> Keychain:
    """The credentials that the kubelet would pull with."""
    namespace, names = request.namespace, request.pull_secrets
    if not names:
        account = await kube.get(SERVICE_ACCOUNTS, request.service_account or "default", namespace) or {}
        names = tuple(entry.get("name") for entry in account.get("imagePullSecrets") or ())
    secrets = []
    for name in filter(None, dict.fromkeys(names)):
        if secret := await kube.get(SECRETS, name, namespace):
            secrets.append(secret)
        else:
            on_missing(name)
    return Keychain.from_secrets(secrets)


def _full_cause(error: InvalidReference | errors.RegistryError | KubeError) -> Finding:
    if isinstance(error, InvalidReference):
        return Finding(code=Code.INVALID_IMAGE, message=f"{error}.", fix=_CORRECT_IT)
    return _unreadable_secrets(str(error)) if isinstance(error, KubeError) else error.finding()


def _public_cause(image: str, error: Exception) -> Finding:
    if isinstance(error, KubeError):
        cause = f"answered HTTP {error.status}" if error.status else "did not answer"
        return _unreadable_secrets(f"the API server {cause}")
    if isinstance(error, errors.RegistryError):
        cause = _CAUSES.get(type(error), "its registry gave no usable answer")
        return _cannot_read(error.code, image, cause, type(error).fix)
    return _cannot_read(Code.INTERNAL_ERROR, image, "the gate failed", "Report this, with the webhook's log.")


def _cannot_read(code: str, image: str, cause: str, fix: str) -> Finding:
    return Finding(code=code, message=f"{image} cannot be read: {cause}.", fix=fix)


def _unreadable_secrets(cause: str) -> Finding:
    return Finding(
        code=Code.PULL_SECRET_UNREADABLE,
        message=f"The image's pull Secrets cannot be read: {cause}.",
        fix="Check their names, and that the operator may get Secrets and ServiceAccounts.",
    )
