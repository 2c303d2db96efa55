"""Keeps secrets that a Deployment spells out from being printed."""

import re
from collections.abc import Collection
from typing import Any

from vllm_fleet.api.base import Manifest
from vllm_fleet.util.redaction import REDACTED, Redactor, Strictness, is_secret
from vllm_fleet.util.secret_patterns import is_setting
from vllm_fleet.workloads.adopt.notes import Notes


class Secrets:
    """Refers to a Secret that the user has yet to make. Until it exists, the operator starts no pod."""

    def __init__(self, deployment: str, notes: Notes) -> None:
        self._name = f"{deployment}-secrets"
        self._notes = notes
        self._values: dict[str, str] = {}
        self._certain: set[str] = set()

    def move(self, what: str, key: str, value: str) -> Manifest:
        key = self._key(key, value)
        self._certain.add(value)
        self._notes.warnings.append(
            f"{what} is a secret that comes from no Secret, and is not printed."
            f" Move it to the key {key} of a new Secret {self._name}."
        )
        return {"name": self._name, "key": key}

    def out_of(self, container: Manifest) -> list[Manifest]:
        """The container's variables, each secret replaced by a reference."""
        env = []
        for variable in container.get("env", ()):
            name, value = variable["name"], variable.get("value", "")
            if is_secret(name, value):
                reference = self.move(f"{name} of the container {container['name']}", name, value)
                variable = {"name": name, "valueFrom": {"secretKeyRef": reference}}
            env.append(variable)
        return env

    def out_of_doubt(self, container: Manifest, arguments: Collection[str] = ()) -> list[Manifest]:
        """The same for those that are not known to be settings. What vLLM's `arguments` show is one."""
        env = []
        shown = Redactor(strictness=Strictness.USABLE).manifest(list(arguments))
        settings = [word.rpartition("=")[2] for word in shown]
        for variable in container["env"]:
            name, value = variable["name"], variable.get("value", "")
            if not is_setting(name, value) and value not in settings:
                key = self._key(name, value)
                self._notes.warnings.append(
                    f"{name} of the container {container['name']} may be a secret, and is not printed."
                    f" Move it to the key {key} of a new Secret {self._name}, or write its value back."
                )
                variable = {"name": name, "valueFrom": {"secretKeyRef": {"name": self._name, "key": key}}}
            env.append(variable)
        return env

    def _key(self, name: str, value: str) -> str:
        key = re.sub(r"[^-.\w]", "_", name)
        while self._values.setdefault(key, value) != value:
            key += "_"
        return key

    def redact(self, value: Any, path: str) -> Any:
        """For those in places where no reference can stand, such as a sidecar's script."""
        redactor = Redactor(strictness=Strictness.USABLE)
        redactor.secrets.update(self._certain)
        shown = redactor.manifest(value, path)
        self._notes.warnings += (
            f"{each} may hold a secret, and says {REDACTED} in its place."
            " Move it to a Secret, or write the value back if it is none."
            for each in dict.fromkeys(redactor.paths)
        )
        return shown
