"""Keeps the secrets that a patch spells out from being printed."""

import re
from typing import Any

from vllm_fleet.adoption.secrets import REDACTED, is_secret
from vllm_fleet.compat.diagnosis.quoting import redact

_SECRET_WORD = re.compile(r"(?i)(key|token|secret|password)s?$")
_HARMLESS = re.compile(r"(?i)|\d{1,4}|true|false|\$\(\w+\)")
_SHORTEST_TRACEABLE = 6


class Discretion:
    """Learns the secrets from patches, and hides them there and in any text that quotes them."""

    def __init__(self, *patches: Any, every_variable: bool = False) -> None:
        self._every_variable = every_variable
        self._found: set[str] = set()
        for patch in patches:
            self.patch(patch)

    def patch(self, value: Any, parent: str = "") -> Any:
        if isinstance(value, dict):
            name = value.get("name")
            return {
                key: self._variable(str(name), item)
                if key == "value" and name
                else self._variable(key, item)
                if parent == "env" and key != "name" and isinstance(item, str)
                else self.patch(item, key)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return self._items(value, parent)
        if isinstance(value, str) and "=" in value and _is_secret_flag(value.partition("=")[0]):
            flag, _, secret = value.partition("=")
            return f"{flag}={self._hide(secret)}"
        return self.text(value) if isinstance(value, str) and parent != "image" else value

    def text(self, text: str) -> str:
        for secret in sorted(self._found, key=len, reverse=True):
            text = text.replace(secret, REDACTED)
        return redact(text).replace("[redacted]", REDACTED)

    def _items(self, items: list[Any], parent: str) -> list[Any]:
        """A flag may take several values, so all go up to the next flag."""
        shown, hiding = [], False
        for item in items:
            is_flag = str(item).startswith("--")
            shown.append(self._hide(item) if hiding and not is_flag else self.patch(item, parent))
            hiding = _is_secret_flag(item.partition("=")[0]) if is_flag else hiding
        return shown

    def _variable(self, name: str, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if is_secret(name, value) or redact(value) != value:
            return self._hide(value)
        return self._hide(value) if self._every_variable and not _HARMLESS.fullmatch(value) else value

    def _hide(self, value: Any) -> Any:
        if str(value).startswith("$("):
            return value
        if len(str(value)) >= _SHORTEST_TRACEABLE:
            self._found.add(str(value))
        return REDACTED


def _is_secret_flag(flag: str) -> bool:
    return flag.startswith("--") and not flag.endswith("tokens") and bool(_SECRET_WORD.search(flag))
