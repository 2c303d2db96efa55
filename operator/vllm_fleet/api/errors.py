"""Pydantic's validation errors, in the field paths that users write."""

from collections.abc import Iterable

from pydantic import ValidationError

_SHOWN = 5


def field_path(parts: Iterable[str | int]) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts).removeprefix(".")


def describe(error: ValidationError) -> str:
    """Names each wrong field once. Values are left out, since one may be a secret."""
    problems: dict[str, str] = {}
    for detail in error.errors():
        # A union reports each of its alternatives under a name of pydantic's own.
        path = field_path(detail["loc"]).split(".constrained-")[0]
        message = "unknown field" if detail["type"] == "extra_forbidden" else detail["msg"]
        problems[path] = message.removeprefix("Value error, ")
    return "; ".join(f"{path}: {message}" for path, message in list(problems.items())[:_SHOWN])
