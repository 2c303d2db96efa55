"""The GPU architectures that are compiled in."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LibraryCode:
    path: str
    package: str
    machine_code: tuple[str, ...]
    """Such as "9.0" and "9.0a"."""
    ptx: tuple[str, ...]
