"""What a spec spells out that may be a secret, and how to keep it out of a status."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from vllm_fleet.compat.diagnosis.quoting import MASK, secrets_in

# A shorter one, such as "test", also turns up where it is no secret.
SHORTEST_TRACEABLE = 8

_SECRET_NAME = re.compile(
    r"(?i)(?:(?:^|[-_])(?:key|pat|pass|pwd|auth)|token|apikey|secret|passw(?:or)?d|credentials?)(?:$|[-_\d])"
)
# Diagnoses quote these, so their values stay readable.
_SETTING_NAME = re.compile(r"(?:VLLM|HF|NCCL|CUDA|NVIDIA|(?:PY)?TORCH|TRITON|FLASHINFER|OMP|LD|UCX|GLOO)_\w+")
_NO_SECRET = re.compile(r"(?i)|\d{1,4}|true|false|yes|no|on|off|\$\(\w+\)")
_PATHS = re.compile(r"(?:/[-\w.]*)+(?::(?:/[-\w.]*)+)*")
_PROSE_FIELDS = ("message", "evidence", "fix")


def spelled_out(value: Any) -> Iterator[str]:
    """In any part of a spec. A variable's value counts unless it is known to be a setting or a path."""
    if isinstance(value, dict):
        name, text = value.get("name"), value.get("value")
        if isinstance(name, str) and isinstance(text, str) and _may_be_secret(name, text):
            yield text
        for item in value.values():
            yield from spelled_out(item)
    elif isinstance(value, list):
        flag = ""
        for item in value:
            if isinstance(item, str) and item.startswith("--"):
                flag = item.partition("=")[0]
            elif isinstance(item, str) and not _NO_SECRET.fullmatch(item) and any(secrets_in(f"{flag} x")):
                yield item
            yield from spelled_out(item)
    elif isinstance(value, str):
        yield from (each for each in secrets_in(value) if not _NO_SECRET.fullmatch(each))


def _may_be_secret(name: str, value: str) -> bool:
    if _NO_SECRET.fullmatch(value):
        return False
    return bool(_SECRET_NAME.search(name)) or not (_SETTING_NAME.fullmatch(name) or _PATHS.fullmatch(value))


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


def masked(status: Any, secrets: Collection[str], field: str = "") -> Any:
    """Only prose changes, since the operator reads the other fields back."""
    if isinstance(status, dict):
        return {key: masked(item, secrets, key) for key, item in status.items()}
    if isinstance(status, list):
        return [masked(item, secrets, field) for item in status]
    if isinstance(status, str) and field in _PROSE_FIELDS:
        for secret in sorted(secrets, key=lambda each: (-len(each), each)):
            status = status.replace(secret, MASK)
    return status
