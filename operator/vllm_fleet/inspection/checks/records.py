"""What is kept of the files that an image, an environment or a wheel holds. The layer cache stores these."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

MAX_LINKS = 40  # As many as Linux follows in one path.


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


@dataclass(frozen=True)
class Tree:
    """The files of an image, an environment or some wheels, as far as the inspector keeps them."""

    entries: Mapping[str, Entry]
    """By absolute, normalised path, with no link among its folders. Folders have no entry."""
    env: Mapping[str, str] = field(default_factory=dict)
    """An image's variables."""
    kind: Literal["image", "environment", "wheels"] = "image"

    def real_path(self, path: str) -> str | None:
        """Where a file or folder is once every link is followed, whether or not it exists. None in a loop."""
        real, links = "", 0
        ahead = path.split("/")[::-1]
        while ahead:
            name = ahead.pop()
            if name in ("", "."):
                continue
            if name == "..":
                real = real.rpartition("/")[0]
            elif isinstance(link := self.entries.get(f"{real}/{name}"), Link):
                if (links := links + 1) > MAX_LINKS:
                    return None
                real = "" if link.target.startswith("/") else real
                ahead += link.target.split("/")[::-1]
            else:
                real = f"{real}/{name}"
        return real or "/"

    def resolve(self, path: str) -> tuple[str, Entry] | None:
        """The real path and record of the file that opening `path` would give."""
        real = self.real_path(path)
        return (real, self.entries[real]) if real is not None and real in self.entries else None

    def libraries(self) -> Iterator[tuple[str, Library]]:
        return ((path, entry) for path, entry in self.entries.items() if isinstance(entry, Library))

    def distributions(self) -> Iterator[tuple[str, Distribution]]:
        """Each with the path of its METADATA."""
        return ((path, entry) for path, entry in self.entries.items() if isinstance(entry, Distribution))
