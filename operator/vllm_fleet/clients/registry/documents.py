"""Reads image indexes, manifests and configs. Whatever has the wrong shape is ImageInvalid."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any, TypeVar

from vllm_fleet.clients.http import json_object
from vllm_fleet.clients.registry.errors import ImageInvalid
from vllm_fleet.compat.images.reference import DIGEST

T = TypeVar("T")
Document = dict[str, Any]

MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
MAX_PLATFORMS = 8
MAX_TRIMMED_CONFIG_BYTES = 256 * 2**10

_CONFIG_TYPES = ("application/vnd.oci.image.config.v1+json", "application/vnd.docker.container.image.v1+json")
_GPU_ARCHITECTURES = ("amd64", "arm64")


@dataclass(frozen=True)
class Layer:
    digest: str
    size: int
    media_type: str


def digest_of(content: bytes, algorithm: str = "sha256") -> str:
    return f"{algorithm}:{hashlib.new(algorithm, content).hexdigest()}"


def verify(content: bytes, digest: str) -> None:
    if not DIGEST.fullmatch(digest) or digest_of(content, digest.partition(":")[0]) != digest:
        raise ImageInvalid(f"the content sent does not match its digest {digest[:135]}")


def parse(content: bytes) -> Document:
    if (document := json_object(content)) is None:
        raise ImageInvalid("the registry sent something other than a JSON object")
    return document


def parse_manifest(content: bytes) -> Document:
    manifest = parse(content)
    if manifest.get("schemaVersion") == 1:
        raise ImageInvalid("its manifest is in Docker's retired schema 1")
    return manifest


def is_index(manifest: Document) -> bool:
    return "manifests" in manifest


def linux_manifests(index: Document) -> list[tuple[str, str]]:
    """The architecture ("" if the index does not say) and digest of the entries worth fetching."""
    variants: dict[str, list[tuple[str, str]]] = {}
    for entry in _field(index, "manifests", list):
        platform = _field(entry, "platform", dict)
        attestation = _field(entry, "annotations", dict).get("vnd.docker.reference.type")
        if attestation or (platform and platform.get("os") != "linux"):
            continue
        if entry.get("artifactType") not in (None, *_CONFIG_TYPES):
            continue
        candidate = _field(platform, "variant", str), _digest(entry)
        variants.setdefault(_field(platform, "architecture", str), []).append(candidate)
    unlabelled = [("", digest) for _, digest in variants.pop("", [])]
    # Of one architecture's variants, the baseline sorts first and runs everywhere.
    labelled = [(name, min(found, key=lambda pair: pair[0])[1]) for name, found in variants.items()]
    labelled.sort(key=lambda pair: pair[0] not in _GPU_ARCHITECTURES)
    return (labelled + unlabelled)[:MAX_PLATFORMS]


def config_digest(manifest: Document) -> str:
    config = _field(manifest, "config", dict)
    if config.get("mediaType") not in _CONFIG_TYPES:
        raise ImageInvalid("it is not a container image")
    return _digest(config)


def layers(manifest: Document) -> tuple[Layer, ...]:
    """Lowest first."""
    found = tuple(
        Layer(_digest(layer), _field(layer, "size", int), _field(layer, "mediaType", str))
        for layer in _field(manifest, "layers", list)
    )
    if any(layer.size < 0 for layer in found):
        raise ImageInvalid("its metadata is malformed at 'size'")
    return found


def trimmed_config(document: Document) -> Document:
    config = _field(document, "config", dict)
    env, entrypoint = _field(config, "Env", list), _field(config, "Entrypoint", list)
    labels = _field(config, "Labels", dict)
    if not all(isinstance(value, str) for value in (*env, *entrypoint, *labels.values())):
        raise ImageInvalid("its Env, Entrypoint or Labels hold something other than text")
    trimmed = {
        "architecture": _field(document, "architecture", str),
        "os": _field(document, "os", str),
        "config": {"Env": env, "Labels": labels, "Entrypoint": entrypoint},
    }
    if len(json.dumps(trimmed)) > MAX_TRIMMED_CONFIG_BYTES:
        raise ImageInvalid(f"its Env and Labels are larger than {MAX_TRIMMED_CONFIG_BYTES // 2**10} KiB")
    return trimmed


def _field(parent: Any, name: str, kind: type[T]) -> T:
    """An absent or null field reads as empty."""
    if isinstance(parent, dict):
        value = parent.get(name)
        if value is None:
            return kind()
        if isinstance(value, kind):
            return value
    raise ImageInvalid(f"its metadata is malformed at {name!r}")


def _digest(descriptor: Document) -> str:
    digest = _field(descriptor, "digest", str)
    if not DIGEST.fullmatch(digest):  # It becomes part of a URL.
        raise ImageInvalid("its metadata holds a malformed digest")
    return digest
