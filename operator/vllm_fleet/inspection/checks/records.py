"""What is kept of the files that an image, an environment or a wheel holds. The layer cache stores these."""

from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class DeviceCode:
    """The objects in a library's fatbin that are of one kind and for one architecture."""

    is_ptx: bool
    architecture: int
    """Such as 90 or 120."""
    suffix: str
    """Empty, `a` or `f`."""
    objects: int
    size: int
    """Of their payloads, in bytes."""


@dataclass(frozen=True)
class Library:
    """A shared object."""

    cpu: str
    """amd64, arm64, or else the ELF machine's name."""
    soname: str | None = None
    needed: tuple[str, ...] = ()
    rpath: tuple[str, ...] = ()
    runpath: tuple[str, ...] = ()
    torch_imports: tuple[str, ...] = ()
    """The undefined symbols, not weak, that PyTorch would have to provide. Mangled."""
    torch_exports: tuple[str, ...] = ()
    """Those of the same sort that it defines."""
    device_code: tuple[DeviceCode, ...] = ()
    fatbins: int = 0
    """How many containers its fatbin section has: about one for each source file."""
    ptx_isa: str | None = None
    """The newest, such as "9.0". It tells the toolkit's version."""
    damage: str | None = None
    """Why the rest is incomplete."""


@dataclass(frozen=True)
class Distribution:
    """A Python package's METADATA."""

    name: str
    version: str
    requires: tuple[str, ...] = ()
    damage: str | None = None


@dataclass(frozen=True)
class Text:
    """A small file that a rule reads, such as ld.so.conf or torch/version.py."""

    content: str


@dataclass(frozen=True)
class Link:
    """A symbolic link. A hard link gets the record of its target."""

    target: str


Entry = Library | Distribution | Text | Link
