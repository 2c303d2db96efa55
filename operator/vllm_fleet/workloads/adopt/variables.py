"""A container's variables, as far as manifests tell their values."""

import re
from collections.abc import Mapping
from typing import NewType

from vllm_fleet.api.base import Manifest
from vllm_fleet.util.redaction import is_secret
from vllm_fleet.workloads.adopt.notes import NotAdoptable

ConfigMaps = NewType("ConfigMaps", Mapping[str, Mapping[str, str]])

# Stands in for a value that we do not know, or may not show. No argument can hold a NUL.
UNKNOWN = re.compile("\0([^\0]*)\0")
_KUBELET_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")
# Variables that repeat each other multiply, as YAML's aliases do.
_MOST_EXPANDED_CHARACTERS = 200_000


def unknown(name: str) -> str:
    return f"\0{name}\0"


class Variables:
    def __init__(self, container: Manifest, config_maps: ConfigMaps) -> None:
        self.values: dict[str, str] = {}
        self.copied: set[str] = set()
        """Those that were looked up, and whose values came from a ConfigMap."""
        self._expanded = 0
        self._from_config_maps: set[str] = set()
        self._sources = {each["name"]: each.get("valueFrom", {}) for each in container.get("env", ())}
        self._unseen: list[Manifest] = []
        for source in container.get("envFrom", ()):
            data = config_maps.get(source.get("configMapRef", {}).get("name"))
            if data is None:
                self._unseen.append(source)
            for key, value in (data or {}).items():
                self._copy(source.get("prefix", "") + key, value)
        for variable in container.get("env", ()):
            name, reference = variable["name"], variable.get("valueFrom", {}).get("configMapKeyRef", {})
            self._from_config_maps.discard(name)
            if "valueFrom" not in variable:
                self.set(name, self.expand(variable.get("value", "")))
            elif reference.get("key") in (data := config_maps.get(reference.get("name"), {})):
                self._copy(name, data[reference["key"]])
            else:
                self.values[name] = unknown(name)

    def set(self, name: str, value: str) -> None:
        self.values[name] = unknown(name) if is_secret(name, value) else value

    def get(self, name: str) -> str | None:
        """None if no manifest sets it, nor can."""
        if name in self._from_config_maps:
            self.copied.add(name)
        self._expanded += len(self.values.get(name, ""))
        if self._expanded > _MOST_EXPANDED_CHARACTERS:
            raise NotAdoptable(f"its variables expand to more than {_MOST_EXPANDED_CHARACTERS:,} characters")
        return self.values.get(name, unknown(name) if self._unseen else None)

    def expand(self, text: str) -> str:
        """As the kubelet does: $$ is a dollar sign, and a reference to no variable stays."""

        def value_of(match: re.Match[str]) -> str:
            if match[1] is None:
                return "$"
            value = self.get(match[1])
            return match[0] if value is None else value

        return _KUBELET_REFERENCE.sub(value_of, text)

    def secret_of(self, name: str) -> Manifest | None:
        """The name and key of the Secret that the variable comes from."""
        if name in self._sources:
            reference = self._sources[name].get("secretKeyRef")
            return reference and {"name": reference["name"], "key": reference["key"]}
        is_unset = name.isidentifier() and name not in self.values
        if is_unset and len(self._unseen) == 1 and "secretRef" in (source := self._unseen[0]):
            return {"name": source["secretRef"]["name"], "key": name.removeprefix(source.get("prefix", ""))}
        return None

    def _copy(self, name: str, value: object) -> None:
        self.set(name, str(value))
        self._from_config_maps.add(name)
