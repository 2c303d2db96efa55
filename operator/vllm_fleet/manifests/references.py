"""The other objects that a pod needs before it can start."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from vllm_fleet.api.base import Manifest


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
    """The name and key of each Secret that becomes a variable. With no key, all of them do."""
    if isinstance(value, list):
        for item in value:
            yield from secret_references(item)
    elif isinstance(value, dict):
        for field, item in value.items():
            if field.lower().endswith(("secretref", "secretkeyref")) and isinstance(item, dict):
                yield str(item.get("name")), str(item["key"]) if "key" in item else None
            else:
                yield from secret_references(item)
