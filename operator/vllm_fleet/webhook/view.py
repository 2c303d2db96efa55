"""The gate's caches of the cluster, and the rulings that hold for as long as they do not change."""

import math
import time

from vllm_fleet.api.gate import MODE_LABEL, Mode
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.fleet import FleetWatch
from vllm_fleet.clients.kube.informer import Informer
from vllm_fleet.clients.kube.resources import NAMESPACES
from vllm_fleet.util.cache import ExpiringCache
from vllm_fleet.workloads.admission.decision import AdmissionDecision, rule
from vllm_fleet.workloads.admission.scope import mode_in
from vllm_fleet.workloads.gpu_pod import GpuPod
from vllm_fleet.workloads.node_fit import Sightings

REMEMBERED_RULINGS = 1024
LARGEST_REMEMBERED_POD = 16 * 2**10


class View:
    """Its owner runs the `caches`."""

    def __init__(self, kube: Kube) -> None:
        self._forget_rulings()
        self.watch = FleetWatch(kube, self._forget_rulings)
        self._mode_labels: Informer[str] = Informer(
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

    def decision(
        self, namespace: str, pod: GpuPod, node_name: str | None, sightings: Sightings
    ) -> AdmissionDecision:
        mode = self.mode_in(namespace)
        key = (namespace, pod, node_name, mode)
        remembered = self._decisions.get(key)
        if remembered and remembered[0] == sightings:
            return remembered[1]
        decision = rule(pod, node_name, sightings, self.watch.policy, self.watch.fleet, mode)
        if len(repr(key)) <= LARGEST_REMEMBERED_POD:  # Its author chooses its size.
            self._decisions.put(key, (sightings, decision), math.inf)
        return decision

    def _forget_rulings(self) -> None:
        self._decisions: ExpiringCache[tuple[Sightings, AdmissionDecision]] = ExpiringCache(
            REMEMBERED_RULINGS, time.monotonic
        )
