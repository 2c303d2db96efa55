"""What metadata.managedFields say of the values that a migration has written."""

from collections.abc import Iterator

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.names import MIGRATION_MANAGER


def none_is_ours_alone(entries: object) -> bool:
    """Whether no field of the spec is a migration's alone. Applying its value server-side shares one."""
    ours: set[tuple[str, ...]] = set()
    theirs: set[tuple[str, ...]] = set()
    for entry in entries if isinstance(entries, list) else ():
        match entry:
            case {"manager": manager, "fieldsV1": {"f:spec": dict(spec)}}:
                (ours if manager == MIGRATION_MANAGER else theirs).update(_fields(spec))
    return bool(theirs) and ours <= theirs


def _fields(tree: Manifest) -> Iterator[tuple[str, ...]]:
    for key, below in tree.items():
        if below and isinstance(below, dict):
            yield from ((key, *rest) for rest in _fields(below))
        elif key != ".":  # It stands for the object that holds the others.
            yield (key,)
