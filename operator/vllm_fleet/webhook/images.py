"""What the registries have said of pods' images. A request waits only if no recent answer is at hand."""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakValueDictionary

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.policy import Registries
from vllm_fleet.clients.kube.backoff import backoff
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.errors import KubeError
from vllm_fleet.clients.registry.client import DIGEST_SECONDS, RegistryClient, RegistrySettings
from vllm_fleet.clients.registry.errors import (
    ImageInvalid,
    RegistryError,
    RegistryNotAllowed,
    RegistryUnavailable,
)
from vllm_fleet.compat.images.reference import ImageReference, InvalidReference
from vllm_fleet.manifests.revision import ImagePin
from vllm_fleet.util.cache import Clock, ExpiringCache
from vllm_fleet.webhook import lookup_errors
from vllm_fleet.webhook.image_lookup import keychain_of, pin_of, unreadable_secrets
from vllm_fleet.workloads.gpu_pod import GpuPod
from vllm_fleet.workloads.node_fit import Sighting

logger = logging.getLogger(__name__)

WAIT_SECONDS = 2.0
TAG_SECONDS = 60.0
# How long past its time an answer serves unchecked. A nightly Job must not get yesterday's.
GRACE_SECONDS = 60.0
FIRST_RETRY_SECONDS = 2.0
LONGEST_RETRY_SECONDS = 60.0
REMEMBERED_IMAGES = 2048
LARGEST_PIN_BYTES = 32 * 2**10
LONGEST_SECRET_NAMES = 2048
# A registry gets an eighth of each limit, so that one that hangs leaves room for the others.
RUNNING, RUNNING_PER_REGISTRY = 64, 8
PENDING, PENDING_PER_REGISTRY = 1024, 128


class _Question(NamedTuple):
    """It holds all that decides the credentials, so an answer never serves a pod that has others."""

    namespace: str
    image: str
    pull_secrets: tuple[str, ...]
    service_account: str | None
    settings: RegistrySettings


@dataclass(frozen=True)
class _Answer:
    sighting: Sighting
    fresh_until: float
    failures: int = 0
    is_mendable: bool = False
    """The registry said no, which a push or a new Secret may have changed by the next time we ask."""


class _Lookup(NamedTuple):
    task: asyncio.Task[None]
    started: float


class Images:
    """`on_lookup` hears how each lookup ended: Found, or the code of its Finding."""

    def __init__(
        self,
        kube: Kube,
        registry: RegistryClient,
        clock: Clock = time.monotonic,
        on_lookup: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._kube = kube
        self._registry = registry
        self._clock = clock
        self._on_lookup = on_lookup
        self._answers: ExpiringCache[_Answer] = ExpiringCache(REMEMBERED_IMAGES, clock)
        self._lookups: dict[_Question, _Lookup] = {}
        self._pending: Counter[str] = Counter()
        self._slots = asyncio.Semaphore(RUNNING)
        self._registry_slots: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def sightings(
        self, namespace: str, pod: GpuPod, registries: Registries, wait: float = WAIT_SECONDS
    ) -> dict[str, Sighting]:
        """A lookup is waited for until it is `wait` seconds old, so a hanging registry costs that once."""
        settings = RegistrySettings.of(registries)
        account = None if pod.pull_secrets else pod.service_account
        found: dict[str, Sighting] = {}
        awaited: dict[_Question, _Lookup] = {}
        for image in pod.images:
            question = _Question(namespace, image, pod.pull_secrets, account, settings)
            answer = self._answers.get(question)
            if answer and self._clock() < answer.fresh_until:
                found[image] = answer.sighting
                continue
            lookup = self._lookups.get(question) or self._start(question, answer)
            if isinstance(lookup, Finding):
                found[image] = answer.sighting if answer else lookup
            elif answer and not answer.is_mendable and self._clock() < answer.fresh_until + GRACE_SECONDS:
                found[image] = answer.sighting
            else:
                awaited[question] = lookup
        if awaited:
            patience = max(lookup.started for lookup in awaited.values()) + wait - self._clock()
            if patience > 0:
                await asyncio.wait([lookup.task for lookup in awaited.values()], timeout=patience)
        for question in awaited:
            answer = self._answers.get(question)
            found[question.image] = answer.sighting if answer else lookup_errors.not_yet(question.image)
        return found

    async def close(self) -> None:
        tasks = [lookup.task for lookup in self._lookups.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _start(self, question: _Question, last: _Answer | None) -> _Lookup | Finding:
        if len(question.image) > lookup_errors.LONGEST_REFERENCE:
            return lookup_errors.too_long(question.image)
        if len(repr((question.pull_secrets, question.service_account))) > LONGEST_SECRET_NAMES:
            return unreadable_secrets("the pod names too many")
        try:
            reference = ImageReference.parse(question.image)
            host = question.settings.locate(reference).host
        except (InvalidReference, RegistryNotAllowed) as error:
            return lookup_errors.refused(error)
        if len(self._lookups) >= PENDING or self._pending[host] >= PENDING_PER_REGISTRY:
            self._on_lookup(Code.TOO_MANY_LOOKUPS)
            return lookup_errors.busy(question.image)

        def finished(_: asyncio.Task[None]) -> None:
            del self._lookups[question]
            self._pending -= Counter([host])  # Unlike a plain subtraction, this drops a count of zero.

        task = asyncio.create_task(self._look_up(question, reference, host, last))
        task.add_done_callback(finished)
        self._pending[host] += 1
        self._lookups[question] = _Lookup(task, self._clock())
        return self._lookups[question]

    async def _look_up(
        self, question: _Question, reference: ImageReference, host: str, last: _Answer | None
    ) -> None:
        known = last.sighting if last and isinstance(last.sighting, ImagePin) else None
        try:
            turn = self._registry_slots.setdefault(host, asyncio.Semaphore(RUNNING_PER_REGISTRY))
            async with turn, self._slots:
                pin = await self._read(question, reference, known)
        except Exception as error:
            is_bug = not isinstance(error, RegistryError | KubeError)
            logger.warning(
                "Cannot read %s for namespace %s: %s", reference, question.namespace, error, exc_info=is_bug
            )
            finding = lookup_errors.failed(question.image, error)
            self._on_lookup(finding.code)
            failures = last.failures + 1 if last else 1
            retry = self._clock() + backoff(
                failures, first=FIRST_RETRY_SECONDS, longest=LONGEST_RETRY_SECONDS
            )
            if isinstance(error, RegistryError) and not isinstance(error, RegistryUnavailable):
                answer = _Answer(finding, retry, failures, is_mendable=True)
            else:  # An outage says nothing about the image.
                answer = _Answer(known or finding, retry, failures)
        else:
            self._on_lookup("Found")
            answer = _Answer(pin, self._clock() + (DIGEST_SECONDS if reference.digest else TAG_SECONDS))
        self._answers.put(question, answer, math.inf)

    async def _read(self, question: _Question, reference: ImageReference, known: ImagePin | None) -> ImagePin:
        keychain = await keychain_of(
            self._kube, question.namespace, question.pull_secrets, question.service_account
        )
        # Asking where a tag points does not count against Docker Hub's limit on pulls.
        if known and await self._registry.digest_of(reference, keychain, question.settings) == known.digest:
            return known
        pin = pin_of(await self._registry.resolve(reference, keychain, question.settings))
        if len(pin.model_dump_json()) > LARGEST_PIN_BYTES:
            raise ImageInvalid(f"its CUDA variables are larger than {LARGEST_PIN_BYTES // 2**10} KiB")
        return pin
