"""JSON merge patches (RFC 7386), which is how a migration says what changes in a spec."""

from collections.abc import Iterator
from typing import Any

from vllm_fleet.api.base import Manifest, value_at

Path = tuple[str, ...]


def patched(document: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    result = dict(document) if isinstance(document, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = patched(result.get(key), value)
    return result


def combined(first: Manifest, second: Manifest) -> Manifest:
    """One patch that does both. Unlike `patched`, it keeps the nulls."""
    both = {
        k for k in first.keys() & second.keys() if isinstance(first[k], dict) and isinstance(second[k], dict)
    }
    return first | second | {key: combined(first[key], second[key]) for key in both}


def reverse(document: Manifest, patch: Manifest) -> Manifest:
    """The patch that takes this one back, and spares what others have added beside it."""
    return {
        key: reverse(document.get(key) or {}, value)
        if isinstance(value, dict) and isinstance(document.get(key), dict)
        else document.get(key)
        for key, value in patch.items()
    }


def part_at(document: Manifest, field: str, default: Any = None) -> Manifest:
    """The patch that sets one field, such as engine.extraArgs, as the document has it."""
    path = tuple(field.split("."))
    part: Any = value_at(document, path)
    part = default if part is None else part
    for key in reversed(path[1:]):
        part = {key: part}
    return {path[0]: part}


def leaves(patch: Manifest, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    for key, value in patch.items():
        if isinstance(value, dict):
            yield from leaves(value, (*path, key))
        else:
            yield (*path, key), value
