"""Reads images as their pods would pull them, or else with the user's own Docker logins."""

import asyncio
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from vllm_fleet.cli import terminal
from vllm_fleet.clients.kube.errors import Forbidden, Invalid
from vllm_fleet.clients.registry.client import RegistryClient, RegistrySettings
from vllm_fleet.clients.registry.credentials import Keychain
from vllm_fleet.clients.registry.errors import InvalidPullSecret
from vllm_fleet.clients.registry.resolver import ImageResolver, read_pull_secrets
from vllm_fleet.util.text import some
from vllm_fleet.workloads.gpu_pod import GpuPod, ImageRequest
from vllm_fleet.workloads.manifest_workload import ManifestWorkload
from vllm_fleet.workloads.node_fit import ImageLookups

if TYPE_CHECKING:
    from vllm_fleet.clients.kube.client import Kube

P = TypeVar("P", GpuPod, ImageRequest)

AT_ONCE = 16


async def look_up_all(
    kube: "Kube", settings: RegistrySettings, pods: Iterable[tuple[str, P]]
) -> dict[tuple[str, P], ImageLookups]:
    """By namespace and pod. A registry is asked once for each image and set of credentials."""
    requests = {(namespace, pod): ImageRequest.for_pod(namespace, pod) for namespace, pod in pods}
    # These first, so that the lookups start together and the client can join equal ones.
    keychains = await _keychains(kube, {each.with_images(()) for each in requests.values()})

    async def keychain(request: ImageRequest) -> Keychain:
        return keychains[request.with_images(())]

    async with RegistryClient(lookups_per_host=AT_ONCE) as registry:
        resolver = ImageResolver(registry, keychain)
        found = await asyncio.gather(*(resolver.resolve(each, settings) for each in requests.values()))
    return dict(zip(requests, found, strict=True))


async def keychain_for(workload: ManifestWorkload | None, kube: "Kube | None") -> Keychain:
    if not (workload and kube):
        return _docker_logins()
    namespace = workload.namespace or kube.namespace
    try:
        found = await read_pull_secrets(
            kube,
            ImageRequest.for_spec(namespace, (), workload.pod),
            on_missing=lambda name: terminal.note(f"the pull Secret {namespace}/{name} does not exist"),
        )
    except Forbidden:
        _note_forbidden([namespace])
        return _docker_logins()
    return found if found.entries else _docker_logins()


async def _keychains(kube: "Kube", requests: set[ImageRequest]) -> dict[ImageRequest, Keychain]:
    own_logins, slots = _docker_logins(), asyncio.Semaphore(AT_ONCE)
    forbidden: set[str] = set()

    async def keychain(request: ImageRequest) -> Keychain:
        try:
            async with slots:
                found = await read_pull_secrets(kube, request)
            return found if found.entries else own_logins
        except Forbidden:
            forbidden.add(request.namespace)
        except (InvalidPullSecret, Invalid) as error:
            terminal.note(f"in {request.namespace}: {error}; using Docker's logins instead")
        return own_logins

    keychains = dict(zip(requests, await asyncio.gather(*map(keychain, requests)), strict=True))
    if forbidden:
        _note_forbidden(sorted(forbidden))
    return keychains


def _docker_logins() -> Keychain:
    try:
        return Keychain.from_docker_config(
            Path(os.environ.get("DOCKER_CONFIG") or "~/.docker", "config.json")
        )
    except InvalidPullSecret as error:
        terminal.note(f"{error}; going on without its logins")
        return Keychain()


def _note_forbidden(namespaces: list[str]) -> None:
    terminal.note(f"you may not read the pull Secrets of {some(namespaces)}; using Docker's logins instead")
