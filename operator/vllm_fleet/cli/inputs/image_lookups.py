"""Reads the images of many pods at once, each as its pod would pull it."""

import asyncio
from collections.abc import Iterable
from typing import TYPE_CHECKING

from vllm_fleet.api.findings import Finding
from vllm_fleet.cli import terminal
from vllm_fleet.cli.inputs.credentials import keychain_for
from vllm_fleet.clients.kube.errors import Forbidden, Invalid
from vllm_fleet.clients.registry.client import RegistryClient, RegistrySettings
from vllm_fleet.clients.registry.credentials import Keychain
from vllm_fleet.clients.registry.errors import InvalidPullSecret, RegistryError
from vllm_fleet.compat.images.reference import ImageReference, InvalidReference
from vllm_fleet.util.text import some
from vllm_fleet.webhook import lookup_errors
from vllm_fleet.webhook.image_lookup import keychain_of, pin_of
from vllm_fleet.workloads.gpu_pod import GpuPod
from vllm_fleet.workloads.node_fit import Sighting, Sightings

if TYPE_CHECKING:
    from vllm_fleet.clients.kube.client import Kube

AT_ONCE = 16

# A namespace, the pull Secrets, and the service account whose Secrets stand in for none.
_Puller = tuple[str, tuple[str, ...], str | None]


async def sight_all(
    kube: "Kube", settings: RegistrySettings, pods: Iterable[tuple[str, GpuPod]]
) -> dict[tuple[str, GpuPod], Sightings]:
    """By namespace and pod. A registry is asked once for each image and set of credentials."""
    pullers = {
        (namespace, pod): (namespace, pod.pull_secrets, None if pod.pull_secrets else pod.service_account)
        for namespace, pod in pods
    }
    keychains = await _keychains(kube, set(pullers.values()))
    async with RegistryClient() as registry:
        reader = _Reader(registry, settings)
        questions = list({(image, puller) for (_, pod), puller in pullers.items() for image in pod.images})
        answers = await asyncio.gather(*(reader.read(image, keychains[who]) for image, who in questions))
    found = dict(zip(questions, answers, strict=True))
    return {key: {image: found[image, puller] for image in key[1].images} for key, puller in pullers.items()}


async def _keychains(kube: "Kube", pullers: set[_Puller]) -> dict[_Puller, Keychain]:
    own_logins, slots = await keychain_for(None, None), asyncio.Semaphore(AT_ONCE)
    refused: set[str] = set()

    async def keychain(puller: _Puller) -> Keychain:
        try:
            async with slots:
                found = await keychain_of(kube, *puller)
            return found if found.entries else own_logins
        except Forbidden:
            refused.add(puller[0])
        except (InvalidPullSecret, Invalid) as error:
            terminal.note(f"in {puller[0]}: {error}; using Docker's logins instead")
        return own_logins

    keychains = dict(zip(pullers, await asyncio.gather(*map(keychain, pullers)), strict=True))
    if refused:
        names = some(sorted(refused))
        terminal.note(f"you may not read the pull Secrets of {names}; using Docker's logins instead")
    return keychains


class _Reader:
    def __init__(self, registry: RegistryClient, settings: RegistrySettings) -> None:
        self._registry = registry
        self._settings = settings
        self._lookups: dict[object, asyncio.Task[Sighting]] = {}
        self._slots: dict[str, asyncio.Semaphore] = {}

    async def read(self, image: str, keychain: Keychain) -> Sighting:
        try:
            reference = ImageReference.parse(image)
            location = self._settings.locate(reference)
        except InvalidReference as error:
            return lookup_errors.refused(error)
        except RegistryError as error:
            return _finding(error)
        key = (reference, keychain.credentials_for(location.host, location.repository))
        if key not in self._lookups:
            self._lookups[key] = asyncio.create_task(self._look_up(reference, keychain, location.host))
        return await self._lookups[key]

    async def _look_up(self, reference: ImageReference, keychain: Keychain, host: str) -> Sighting:
        try:
            async with self._slots.setdefault(host, asyncio.Semaphore(AT_ONCE)):
                return pin_of(await self._registry.resolve(reference, keychain, self._settings))
        except RegistryError as error:
            return _finding(error)


def _finding(error: RegistryError) -> Finding:
    return Finding(code=error.code, message=f"{str(error).rstrip('.')}.", fix=error.fix)
