"""spec.replicas and spec.rollout as counts of replicas."""

import math
from dataclasses import dataclass

from vllm_fleet.api.base import count_of
from vllm_fleet.api.deployment import Spec


@dataclass(frozen=True)
class Limits:
    replicas: int
    floor: int
    """We never take the number of ready replicas that may serve below this."""
    ceiling: int
    """Nor the number of replicas above this, terminating and warm ones included."""

    @classmethod
    def of(cls, spec: Spec) -> "Limits":
        replicas, rollout = spec.replicas, spec.rollout
        floor = replicas - count_of(rollout.max_unavailable, replicas, math.floor)
        if rollout.allow_downtime:
            floor = 0 if replicas == 1 else max(floor, 0)
        else:
            floor = max(floor, min(replicas, 1))
        return cls(replicas, floor, replicas + count_of(rollout.max_surge, replicas, math.ceil))

    def replicas_for(self, weight: int) -> int:
        """How many replicas it takes to carry this percentage of the traffic."""
        return math.ceil(self.replicas * weight / 100)
