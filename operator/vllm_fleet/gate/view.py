"""The gate's caches of the cluster, and the rulings that hold for as long as they do not change."""

import math
import time

from vllm_fleet.api.gate import MODE_LABEL, Mode
from vllm_fleet.gating.prospects import Sightings
from vllm_fleet.gating.ruling import Ruling, rule
from vllm_fleet.gating.scope import mode_in
from vllm_fleet.gating.workloads import GpuPod
from vllm_fleet.kube.cache import Cache
from vllm_fleet.kube.client import Kube
from vllm_fleet.kube.fleet import FleetWatch
from vllm_fleet.kube.resources import NAMESPACES
from vllm_fleet.registry.expiring import ExpiringCache

REMEMBERED_RULINGS = 1024
LARGEST_REMEMBERED_POD = 16 * 2**10


class View:
    """Its owner runs the `caches`."""

    def __init__(self, kube: Kube) -> None:
        self._forget_rulings()
        self.watch = FleetWatch(kube, self._forget_rulings)
        self._mode_labels: Cache[str] = Cache(
            kube,
            NAMESPACES,
            trim=lambda namespace: namespace["metadata"].get("labels", {}).get(MODE_LABEL),
            on_change=lambda _old, _new: None,
            labels=MODE_LABEL,
        )
        self.caches = [*self.watch.caches, self._mode_labels]

    def is_full(self) -> bool:
        return all(cache.synced.is_set() for cache in self.caches)

    def mode_in(self, namespace: str) -> Mode:
        return mode_in(self._mode_labels.get(namespace), self.watch.policy.gate)

    def ruling(self, namespace: str, pod: GpuPod, node_name: str | None, sightings: Sightings) -> Ruling:
        mode = self.mode_in(namespace)
        key = (namespace, pod, node_name, mode)
        remembered = self._rulings.get(key)
        if remembered and remembered[0] == sightings:
            return remembered[1]
        ruling = rule(pod, node_name, sightings, self.watch.policy, self.watch.fleet, mode)
        if len(repr(key)) <= LARGEST_REMEMBERED_POD:  # Its author chooses its size.
            self._rulings.put(key, (sightings, ruling), math.inf)
        return ruling

    def _forget_rulings(self) -> None:
        self._rulings: ExpiringCache[tuple[Sightings, Ruling]] = ExpiringCache(
            REMEMBERED_RULINGS, time.monotonic
        )
