"""Reads one variable of a container from wherever the kubelet would."""

import base64

from vllm_fleet.api.base import Manifest
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.resources import CONFIG_MAPS, SECRETS


async def read_variable(kube: Kube, namespace: str, container: Manifest, name: str) -> str | None:
    """`env` wins over `envFrom`, and within each the last one does."""
    for variable in reversed(container.get("env", ())):
        if variable["name"] == name:
            if not (source := variable.get("valueFrom")):
                return str(variable.get("value", ""))
            secret, config_map = source.get("secretKeyRef"), source.get("configMapKeyRef")
            key = (secret or config_map or {}).get("key", "")
            if (value := await _read_key(kube, namespace, secret, config_map, key)) is not None:
                return value
    for source in reversed(container.get("envFrom", ())):
        if name.startswith(prefix := source.get("prefix", "")):
            secret, config_map = source.get("secretRef"), source.get("configMapRef")
            value = await _read_key(kube, namespace, secret, config_map, name.removeprefix(prefix))
            if value is not None:
                return value
    return None


async def _read_key(
    kube: Kube, namespace: str, secret: Manifest | None, config_map: Manifest | None, key: str
) -> str | None:
    if not (holder := secret or config_map):
        return None
    found = await kube.get(SECRETS if secret else CONFIG_MAPS, holder["name"], namespace) or {}
    value: str | None = (found.get("data") or {}).get(key)
    return base64.b64decode(value).decode(errors="replace") if secret and value else value
