"""What the engine was built from, and the card it finds itself on."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from itertools import takewhile

Version = tuple[int, ...]


def parse_version(text: str) -> Version:
    """The leading numbers of a version: (0, 33, 0) for "0.33.0+cu129", (9, 0) for "9.0a"."""
    numbers = "".join(takewhile(lambda char: char.isdigit() or char == ".", text))
    return tuple(int(part) for part in numbers.split(".") if part)


@dataclass(frozen=True)
class Build:
    vllm: str = "0.33.0"
    cuda: str = "13.0.2"
    architectures: tuple[str, ...] = ("7.5", "8.0", "8.6", "8.9", "9.0", "10.0", "11.0", "12.0")

    @classmethod
    def from_env(cls, env: Mapping[str, str]) -> "Build":
        facts = json.loads(env.get("LAB_BUILD") or "{}")
        return cls(
            vllm=facts.get("vllm", cls.vllm),
            cuda=facts.get("cuda", cls.cuda),
            architectures=tuple(facts.get("architectures", cls.architectures)),
        )

    @property
    def release(self) -> Version:
        return parse_version(self.vllm)


class GpuFault(StrEnum):
    """What is wrong with a node, whichever build runs on it."""

    NOT_INITIALIZED = "802"
    """No pod starts, as when the fabric manager is down."""
    ECC = "ecc"
    """The first request ends the engine."""
    GARBAGE = "garbage"
    HANG = "hang"


@dataclass(frozen=True)
class Gpu:
    product: str
    driver: str
    capability: str
    memory_mib: int = 81559
    count: int = 1
    fault: str = ""
    """A `GpuFault`."""
    slowdown: float = 1.0
    """As of a throttled card. It multiplies the build's own."""

    @classmethod
    def from_env(cls, env: Mapping[str, str]) -> "Gpu | None":
        facts = json.loads(env.get("LAB_GPU") or "null")
        return cls(**facts) if facts else None
