"""Picks the one platform of an image whose layers are to be read."""

from contextlib import suppress
from dataclasses import dataclass

from vllm_fleet.clients.registry import documents
from vllm_fleet.clients.registry.documents import Document, Layer
from vllm_fleet.clients.registry.errors import ImageInvalid, ImageNotFound
from vllm_fleet.clients.registry.repository import Repository


@dataclass(frozen=True)
class Platform:
    digest: str
    """The top-level digest: the index's, if there is one."""
    cpu: str
    config: Document
    layers: tuple[Layer, ...]
    repository: Repository


async def find_platform(repository: Repository, version: str, cpu: str | None) -> Platform:
    """Without `cpu`, amd64 if there is a choice."""
    digest, top = await repository.manifest(version)
    listed = documents.linux_manifests(top) if documents.is_index(top) else [("", digest)]
    others = []
    for listed_as, manifest_digest in sorted(listed, key=lambda pair: pair[0] != (cpu or "amd64")):
        with suppress(ImageNotFound):  # A copied index often lacks the platforms that nobody needed.
            manifest = top if manifest_digest == digest else (await repository.manifest(manifest_digest))[1]
            config = await repository.config(manifest)
            if config["os"] == "linux" and (found := listed_as or config["architecture"]):
                if cpu in (None, found):
                    return Platform(digest, found, config, documents.layers(manifest), repository)
                others.append(found)
    if not others:
        raise ImageInvalid("it has no Linux platform")
    raise ImageInvalid(f"it is built for {', '.join(others)}, not for {cpu}", fix="Name a CPU that it has.")
