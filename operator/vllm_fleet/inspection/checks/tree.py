"""The files of an image, an environment or some wheels, as far as the inspector keeps them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from vllm_fleet.inspection.checks.records import Distribution, Entry, Library, Link

MAX_LINKS = 40  # As many as Linux follows in one path.


@dataclass(frozen=True)
class Tree:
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
