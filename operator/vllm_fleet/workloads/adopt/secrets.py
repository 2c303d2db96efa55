"""Keeps secrets that a Deployment spells out from being printed."""

from typing import Any

from vllm_fleet.api.base import Manifest
from vllm_fleet.util.redaction import REDACTED, Redactor, Strictness, is_secret
from vllm_fleet.workloads.adopt.notes import Notes


class Secrets:
    """Refers to a Secret that the user has yet to make. Until it exists, the operator starts no pod."""

    def __init__(self, deployment: str, notes: Notes) -> None:
        self._name = f"{deployment}-secrets"
        self._notes = notes
        self._values: dict[str, str] = {}

    def move(self, what: str, key: str, value: str) -> Manifest:
        while self._values.setdefault(key, value) != value:
            key += "_"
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

    def redact(self, value: Any, path: str) -> Any:
        """For those in places where no reference can stand, such as a sidecar's script."""
        redactor = Redactor(strictness=Strictness.USABLE)
        redactor.secrets.update(self._values.values())
        shown = redactor.manifest(value, path)
        self._notes.warnings += (
            f"{each} seems to hold a secret, and says {REDACTED} in its place. Move it to a Secret."
            for each in dict.fromkeys(redactor.paths)
        )
        return shown
