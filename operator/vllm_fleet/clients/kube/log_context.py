"""Which object a line of the log is about."""

from contextvars import ContextVar
from logging import LogRecord

_object: ContextVar[tuple[str, str | None, str | None] | None] = ContextVar("object", default=None)
_FIELDS = ("kind", "namespace", "name")


def log_about(kind: str, namespace: str | None, name: str | None) -> None:
    """Holds for the rest of the current task, and for the tasks that it starts."""
    _object.set((kind, namespace, name))


def object_fields(record: LogRecord) -> dict[str, str]:
    """Call it where the record was made."""
    of_kopf = getattr(record, "k8s_ref", None)
    values = tuple(map(of_kopf.get, _FIELDS)) if of_kopf else _object.get() or ()
    return {field: value for field, value in zip(_FIELDS, values, strict=False) if value}
