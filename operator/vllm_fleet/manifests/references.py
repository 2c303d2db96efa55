"""The other objects that a pod needs before it can start."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from vllm_fleet.api.base import Manifest
from vllm_fleet.util.redaction import spellings

NEVER = "9999"
"""Later than any timestamp."""


@dataclass(frozen=True)
class ObjectReference:
    kind: str
    name: str
    key: str | None = None


# Where a pod names an object: the source's field, the object's kind, and the field that holds its name.
_SOURCES = {
    "secretKeyRef": ("Secret", "name"),
    "secretRef": ("Secret", "name"),
    "secret": ("Secret", "secretName"),
    "configMapKeyRef": ("ConfigMap", "name"),
    "configMapRef": ("ConfigMap", "name"),
    "configMap": ("ConfigMap", "name"),
    "persistentVolumeClaim": ("PersistentVolumeClaim", "claimName"),
}


def required_references(pod: Manifest) -> list[ObjectReference]:
    holders = list(pod.get("volumes", ()))
    for container in (*pod.get("initContainers", ()), *pod["containers"]):
        holders += container.get("envFrom", ())
        holders += (variable.get("valueFrom", {}) for variable in container.get("env", ()))
    references = [reference for holder in holders for reference in _references_in(holder)]
    references += (ObjectReference("Secret", secret["name"]) for secret in pod.get("imagePullSecrets", ()))
    return list(dict.fromkeys(references))


def _references_in(holder: dict[str, Any]) -> Iterator[ObjectReference]:
    for field, (kind, name_field) in _SOURCES.items():
        source = holder.get(field)
        if isinstance(source, dict) and source.get(name_field) and not source.get("optional"):
            yield ObjectReference(
                kind, str(source[name_field]), str(source["key"]) if "key" in source else None
            )


def secret_references(value: Any) -> Iterator[tuple[str, str | None]]:
    """The name and key of each Secret that becomes a variable or a file. With no key, all of them do."""
    for field, source in _fields_in(value):
        if field.lower().endswith(("secretref", "secretkeyref")):
            yield str(source.get("name")), str(source["key"]) if "key" in source else None
        elif field == "secret" and (name := source.get("secretName") or source.get("name")):  # Or projected.
            items = source["items"] if isinstance(source.get("items"), list) else []
            keys = [str(item["key"]) for item in items if isinstance(item, dict) and "key" in item]
            yield from ((str(name), key) for key in keys or (None,))


def mounts_external_secrets(value: Any) -> bool:
    """From a vault or a cloud's store, so that no Secret tells what the files hold."""
    return any(
        (field == "csi" and "secrets-store" in str(source.get("driver")))
        or (field == "annotations" and source.get("vault.hashicorp.com/agent-inject") == "true")
        for field, source in _fields_in(value)
    )


def secret_values(secret: Manifest, key: str | None) -> set[str]:
    """As a pod may print them. With no key, those of all keys."""
    data = secret.get("data") or {}
    contents = (base64.b64decode(text or "") for field, text in data.items() if key in (None, field))
    return {spelling for content in contents for spelling in spellings(content)}


def values_since(secret: Manifest, key: str | None) -> str:
    """From when on it has held its present values, at the latest. It compares with a creationTimestamp."""
    if not secret or (key is not None and key not in (secret.get("data") or {})):
        return NEVER
    metadata = secret.get("metadata") or {}
    writes = (
        entry.get("time") or ""
        for entry in metadata.get("managedFields") or ()
        if {"f:data", "f:stringData"} & (entry.get("fieldsV1") or {}).keys()
    )
    return str(max([metadata.get("creationTimestamp") or "", *writes]))


def _fields_in(value: Any) -> Iterator[tuple[str, Manifest]]:
    """Each field that holds an object, at any depth."""
    if isinstance(value, list):
        for item in value:
            yield from _fields_in(item)
    elif isinstance(value, dict):
        for field, item in value.items():
            if isinstance(item, dict):
                yield field, item
            yield from _fields_in(item)
