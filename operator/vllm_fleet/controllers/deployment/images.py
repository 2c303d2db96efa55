"""Pins a revision's image: reads its registry with the pod's own credentials, until it answers."""

import asyncio
import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from weakref import WeakValueDictionary

from vllm_fleet.api.deployment import Metadata
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.policy import Registries
from vllm_fleet.clients.kube.backoff import backoff
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.errors import KubeError
from vllm_fleet.clients.registry.client import RegistryClient, RegistrySettings, ResolvedImage
from vllm_fleet.clients.registry.credentials import Keychain
from vllm_fleet.clients.registry.errors import ImageNotFound, RegistryError, RegistryUnavailable
from vllm_fleet.compat.images.reference import ImageReference
from vllm_fleet.controllers.jobs import Jobs
from vllm_fleet.manifests.merge import merge
from vllm_fleet.manifests.revision import ImagePin, Revision
from vllm_fleet.util.cache import ExpiringCache
from vllm_fleet.webhook.image_lookup import keychain_of, pin_of, unreadable_secrets

FIRST_RETRY_SECONDS = 1.0
LONGEST_RETRY_SECONDS = 60.0
TAG_CHECK_SECONDS = (480, 720)  # A range, so that a fleet does not ask all at once.
SHARED_TAG_SECONDS = 60.0
_SHARED_TAGS = 1024


@dataclass(frozen=True)
class _Lookup:
    namespace: str
    reference: ImageReference
    running_digest: str | None
    pull_secrets: tuple[str, ...]
    service_account: str | None
    settings: RegistrySettings


class ImagePinner:
    def __init__(self, kube: Kube, registry: RegistryClient, jobs: Jobs) -> None:
        self._kube = kube
        self._registry = registry
        self._jobs = jobs
        self._tags: ExpiringCache[str] = ExpiringCache(_SHARED_TAGS, time.monotonic)
        self._turns: WeakValueDictionary[_Lookup, asyncio.Lock] = WeakValueDictionary()

    def pin(
        self, owner: Metadata, revision: Revision, registries: Registries, running_digest: str | None
    ) -> ImagePin | Finding | None:
        """The revision's pin, or why there is none so far. None until the registry's first answer."""
        reference = ImageReference.parse(revision.image)
        lookup = _lookup(owner, revision, reference, registries, None if revision.digest else running_digest)
        key = (owner.namespace, owner.name)
        outcome = self._jobs.result(key, (owner.uid, lookup), partial(self._keep_trying, lookup))
        if isinstance(outcome, ImagePin):
            return outcome.model_copy(update={"declared": revision.pin.declared})
        return outcome

    def tag_digest(
        self, owner: Metadata, revision: Revision, registries: Registries, *, had_moved: bool
    ) -> str | None:
        """Where the tag of a pinned image was last seen to point. None until that is news."""
        if revision.reference.digest or not revision.digest:
            return None
        lookup = _lookup(owner, revision, revision.reference, registries, revision.digest)
        name = (owner.uid, "tag", lookup)
        work = partial(self._follow_tag, lookup, None if had_moved else revision.digest)
        return self._jobs.result((owner.namespace, owner.name), name, work)

    async def _follow_tag(self, lookup: _Lookup, known: str | None, report: Callable[[str], None]) -> None:
        while True:
            with suppress(RegistryError, KubeError):  # What serves does not depend on the answer.
                if (digest := await self._tag(lookup)) and digest != known:
                    report(known := digest)
            await asyncio.sleep(random.uniform(*TAG_CHECK_SECONDS))

    async def _tag(self, lookup: _Lookup) -> str:
        """Asks once for all with the same image and credentials. Empty if the registry does not say."""
        async with self._turns.setdefault(lookup, asyncio.Lock()):
            if (digest := self._tags.get(lookup)) is None:
                keychain = await self._keychain(lookup)
                digest = await self._registry.digest_of(lookup.reference, keychain, lookup.settings) or ""
                self._tags.put(lookup, digest, SHARED_TAG_SECONDS)
            return digest

    async def _keep_trying(self, lookup: _Lookup, report: Callable[[ImagePin | Finding], None]) -> None:
        for failures in count(1):
            delay = backoff(failures, first=FIRST_RETRY_SECONDS, longest=LONGEST_RETRY_SECONDS)
            try:
                image = await self._resolve(lookup)
            except RegistryError as error:
                report(Finding(code=error.code, message=f"{str(error).rstrip('.')}.", fix=error.fix))
                if isinstance(error, RegistryUnavailable):
                    delay = max(delay, error.retry_after or 0)
            except KubeError as error:
                report(unreadable_secrets(str(error)))
            else:
                report(pin_of(image))
                return
            await asyncio.sleep(delay)

    async def _keychain(self, lookup: _Lookup) -> Keychain:
        return await keychain_of(self._kube, lookup.namespace, lookup.pull_secrets, lookup.service_account)

    async def _resolve(self, lookup: _Lookup) -> ResolvedImage:
        keychain = await self._keychain(lookup)
        if lookup.running_digest:
            # The tag may have moved during the outage. Pin what the pods already run.
            try:
                running = replace(lookup.reference, digest=lookup.running_digest)
                return await self._registry.resolve(running, keychain, lookup.settings)
            except ImageNotFound:
                pass
        return await self._registry.resolve(lookup.reference, keychain, lookup.settings)


def _lookup(
    owner: Metadata,
    revision: Revision,
    reference: ImageReference,
    registries: Registries,
    running_digest: str | None,
) -> _Lookup:
    pod = merge({}, revision.inputs.pod_template).get("spec", {})
    return _Lookup(
        namespace=owner.namespace,
        reference=reference,
        running_digest=running_digest,
        pull_secrets=tuple(secret["name"] for secret in pod.get("imagePullSecrets", ())),
        service_account=pod.get("serviceAccountName"),
        settings=RegistrySettings.of(registries),
    )
