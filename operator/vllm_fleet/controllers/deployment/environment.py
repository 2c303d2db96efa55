"""Reads a container's variables from wherever the kubelet would."""

import base64
from collections.abc import Iterable
from typing import Any

from vllm_fleet.api.base import Manifest
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.resources import CONFIG_MAPS, SECRETS
from vllm_fleet.manifests.references import required_references


async def read_variable(kube: Kube, namespace: str, container: Manifest, name: str) -> str | None:
    return (await read_variables(kube, namespace, container, [name])).get(name)


async def read_variables(
    kube: Kube, namespace: str, container: Manifest, names: Iterable[str]
) -> dict[str, str]:
    """Those that are set. `env` wins over `envFrom`, and within each the last one does."""
    fetched: dict[tuple[bool, str], Manifest] = {}

    async def read(name: str) -> str | None:
        for variable in reversed(container.get("env", ())):
            if variable["name"] == name:
                if not (source := variable.get("valueFrom")):
                    return str(variable.get("value", ""))
                if (
                    value := await read_key(source.get("secretKeyRef"), source.get("configMapKeyRef"))
                ) is not None:
                    return value
        for source in reversed(container.get("envFrom", ())):
            if name.startswith(prefix := str(source.get("prefix", ""))):
                value = await read_key(
                    source.get("secretRef"), source.get("configMapRef"), name.removeprefix(prefix)
                )
                if value is not None:
                    return value
        return None

    async def read_key(secret: Any, config_map: Any, key: str = "") -> str | None:
        # The API server has yet to check a new revision's references.
        if not (isinstance(holder := secret or config_map, dict) and holder.get("name")):
            return None
        if (place := (bool(secret), str(holder["name"]))) not in fetched:
            fetched[place] = await kube.get(SECRETS if secret else CONFIG_MAPS, place[1], namespace) or {}
        value: str | None = (fetched[place].get("data") or {}).get(key or str(holder.get("key")))
        return base64.b64decode(value).decode(errors="replace") if secret and value else value

    return {name: value for name in names if (value := await read(name)) is not None}


async def has_its_sources(kube: Kube, namespace: str, container: Manifest) -> bool:
    """Whether the ConfigMaps and Secrets exist without which it cannot start."""
    for each in required_references({"containers": [container]}):
        if await kube.get(SECRETS if each.kind == "Secret" else CONFIG_MAPS, each.name, namespace) is None:
            return False
    return True
