"""A pool to order and the recipe for it, in the terms that all providers share."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Literal, Self

from vllm_fleet.compat.nodes.fleet import Fleet
from vllm_fleet.compat.nodes.node import Taint
from vllm_fleet.compat.nodes.pools import PROVIDER_POOL_LABELS
from vllm_fleet.migration.runbook.machines import Machine, machines_of, typical_machine
from vllm_fleet.migration.runbook.new_pool import PoolRequest

ZONE = "topology.kubernetes.io/zone"
# They tell the GPU Operator how to divide a node's GPUs.
_DIVIDING_LABELS = ("nvidia.com/mig.config", "nvidia.com/device-plugin.config")


@dataclass(frozen=True)
class PoolOrder:
    request: PoolRequest
    machine: Machine | None
    """The old pool's typical node, if it has any."""
    zones: tuple[str, ...]
    """The old pool's, the one with most nodes first."""
    own_pool_label: str | None
    """The policy's poolLabel, which no provider sets by itself."""

    @classmethod
    def of(cls, request: PoolRequest, fleet: Fleet) -> Self:
        zones = Counter(filter(None, (each.label(ZONE) for each in machines_of(request.old_pool, fleet))))
        own = next((key for key in fleet.pool_labels if key not in PROVIDER_POOL_LABELS), None)
        machine = typical_machine(request.old_pool, fleet)
        return cls(request, machine, tuple(zone for zone, _ in zones.most_common()), own)

    def label(self, *keys: str) -> str | None:
        return self.machine.label(*keys) if self.machine else None

    @property
    def is_outgrown(self) -> bool:
        """Whether a new pod needs more than the old machine has."""
        offered = self.machine.node_class.allocatable(self.request.resource) if self.machine else 0
        return 0 < offered < self.request.gpus_per_node

    @property
    def instance_type(self) -> str | None:
        return self.machine.instance_type if self.machine and not self.is_outgrown else None

    @property
    def region(self) -> str | None:
        return self.label("topology.kubernetes.io/region")

    @property
    def taints(self) -> list[Taint]:
        return self.machine.taints if self.machine else []

    @property
    def labels(self) -> dict[str, str]:
        kept = {key: value for key in _DIVIDING_LABELS if (value := self.label(key))}
        return kept | ({self.own_pool_label: self.request.name} if self.own_pool_label else {})

    @property
    def driver(self) -> str:
        floor = self.request.driver_floor
        return f"driver {floor} or newer" if floor else "a driver for the image's CUDA"

    def name_within(self, longest: int, separator: str = "-") -> str:
        """The request's name, if the provider takes it."""
        name = re.sub(r"[^a-z0-9]+", separator, self.request.name.lower()).strip("-")
        return (name if name[:1].isalpha() else f"gpu{name}")[:longest].strip("-")


@dataclass(frozen=True)
class Recipe:
    provider: str
    language: Literal["sh", "yaml"]
    text: str
    notes: tuple[str, ...]
    pool: str = ""
    """The name that the provider gets."""


def taint_fields(taint: Taint) -> dict[str, str]:
    return {"key": taint.key} | ({"value": taint.value} if taint.value else {}) | {"effect": taint.effect}
