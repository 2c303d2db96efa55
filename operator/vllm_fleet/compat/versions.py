"""Dotted versions: CUDA, drivers, compute capabilities and vLLM releases."""

import re
from dataclasses import dataclass, field
from typing import Self

_DOTTED = re.compile(r"[0-9]{1,9}(\.[0-9]{1,9})*")


@dataclass(frozen=True, order=True)
class Version:
    """Compares by number (570.26 < 570.124.06, and 13 == 13.0), and prints as it was written."""

    _significant: tuple[int, ...]
    parts: tuple[int, ...] = field(compare=False)
    text: str = field(compare=False)

    @classmethod
    def parse(cls, text: str | None) -> Self | None:
        if text is None or not _DOTTED.fullmatch(text):
            return None
        parts = significant = tuple(int(part) for part in text.split("."))
        while significant and significant[-1] == 0:
            significant = significant[:-1]
        return cls(significant, parts, text)

    @classmethod
    def of(cls, *parts: int | str) -> Self:
        text = ".".join(map(str, parts))
        version = cls.parse(text)
        if version is None:
            raise ValueError(f"{text!r} is not a version")
        return version

    @property
    def major(self) -> int:
        return self.parts[0]

    @property
    def minor(self) -> int:
        return self.parts[1] if len(self.parts) > 1 else 0

    @property
    def release(self) -> "Version":
        """Major and minor alone: a toolkit's patch level asks nothing of the driver."""
        return Version.of(self.major, self.minor)

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Fact:
    """A version and where we learned it."""

    value: Version
    origin: str
    is_from_gke: bool = False
