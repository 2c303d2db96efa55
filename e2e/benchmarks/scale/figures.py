"""What a run measures."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple


class Size(NamedTuple):
    deployments: int
    nodes: int

    def __str__(self) -> str:
        return f"{self.deployments:,} deployments on {self.nodes:,} nodes"

    @property
    def corners(self) -> list["Size"]:
        """With a tenth of both, of the nodes, and of the deployments."""
        few, small = self.deployments // 10, self.nodes // 10
        return [Size(few, small), Size(self.deployments, small), Size(few, self.nodes)]


@dataclass(frozen=True)
class Install:
    seconds: float
    cpu_seconds: Counter[str]
    """By program, in that time."""


@dataclass(frozen=True)
class OneMore:
    ours: list[float]
    plain: list[float]


@dataclass(frozen=True)
class Restart:
    seconds: float
    kubectl_seconds: float
    writes: int


@dataclass(frozen=True)
class Idle:
    updates_per_second: float
    writes: int
    reconciles: int
    core_share: float


@dataclass
class Figures:
    """Of the operator at one size. A row that was not asked for is None."""

    install: Install
    settled_seconds: float
    """From apply until it has nothing left to do."""
    operator_cpu_seconds: float
    """In that time."""
    writes: Counter[str] = field(default_factory=Counter)
    """Its own in that time, by verb and resource."""
    peak_bytes: int = 0
    one_more: OneMore | None = None
    restart: Restart | None = None
    idle: Idle | None = None
