"""Keeps secrets that a Deployment spells out from being printed."""

import re
from typing import Any

from vllm_fleet.adoption.notes import Notes
from vllm_fleet.api.base import Manifest

REDACTED = "REDACTED"

_SECRET_NAME = re.compile(
    r"(?i)(^|[-_])(token|(api)?key|api_keys|key_id|pat|secret|pass(word|wd)?|credentials?)$"
    r"|(^|_)(hf_token|(access|auth|api)_token|api_?key|secret|password)_(?!\w*(file|path|dir|name)$)\w+$"
)
_SWITCH_OR_REFERENCE = re.compile(r"(?i)|[01]|true|false|yes|no|on|off|\$\(\w+\)")
_KEY_FILE = re.compile(r"(/[\w.-]+)+\.(json|pem|key)")
_TOKEN = r"(?<![be]os_)(?<!pad_)(?<!end_)(?<!start_)token"
_SECRET_WORD = rf"(?:{_TOKEN}|(?:api|access|account|secret)[-_]?key|password|secret)"
# Each has one group: the secret. None matches a reference, which starts with a dollar sign.
_SECRET_TEXTS = [
    re.compile(pattern)
    for pattern in (
        r"\b(hf_[A-Za-z0-9]{20,})",
        r"://[^/\s:@]*:([^/\s@$][^/\s@]*)@",
        r"\bhttps?://([^/\s:@$]{8,})@",
        r"(?i)[?&](?:sig|[\w-]*signature)=([^\s\"'&$]+)",
        r"\bcurl\b[^\n;|]*? (?:-u|--user) *[\"']?[^\s:]+:([^\s\"'$][^\s\"']*)",
        r"(?:\bBearer|(?i:authorization[:=] *(?:basic|token)|api-key:|configure set \w*key))"
        r" +([^\s\"'$][^\s\"']*)",
        r"(?s)PRIVATE KEY-----\s*(.+?)\s*-----END",
        rf"(?i)(?:--(?:[\w-]*[-_])?{_SECRET_WORD} +|{_SECRET_WORD}(?:=|\": *))[\"']?([^\s\"'$-][^\s\"'&]*)",
    )
]
_SECRET_FLAG = re.compile(rf"(?i)--([\w-]*[-_])?{_SECRET_WORD}")
# A shorter one, such as "test", also turns up where it is no secret.
_SHORTEST_TRACEABLE = 8


def is_secret(name: str, value: str) -> bool:
    if _SWITCH_OR_REFERENCE.fullmatch(value) or _KEY_FILE.fullmatch(value):
        return False
    return bool(_SECRET_NAME.search(name)) or any(pattern.search(value) for pattern in _SECRET_TEXTS)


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
        if isinstance(value, dict):
            return {key: self.redact(item, f"{path}.{key}") for key, item in value.items()}
        if isinstance(value, list):
            flags = [isinstance(item, str) and _SECRET_FLAG.fullmatch(item) for item in [None, *value]]
            return [
                self._hide(f"{path}[{at}]", REDACTED)
                if flags[at] and not str(item).startswith(("$", "-"))
                else self.redact(item, f"{path}[{at}]")
                for at, item in enumerate(value)
            ]
        if not isinstance(value, str):
            return value
        found = [match[1] for pattern in _SECRET_TEXTS for match in pattern.finditer(value)]
        found += (
            each for each in self._values.values() if len(each) >= _SHORTEST_TRACEABLE and each in value
        )
        return self._hide(path, re.sub("|".join(map(re.escape, found)), REDACTED, value)) if found else value

    def _hide(self, path: str, text: str) -> str:
        self._notes.warnings.append(
            f"{path} seems to hold a secret, and says {REDACTED} in its place. Move it to a Secret."
        )
        return text
