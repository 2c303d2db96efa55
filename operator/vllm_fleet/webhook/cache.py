"""The gate's caches of the cluster, and the decisions that hold for as long as they do not change."""

from vllm_fleet.api.policy import MODE_LABEL, Mode
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.fleet import FleetWatch
from vllm_fleet.clients.kube.informer import Informer
from vllm_fleet.clients.kube.resources import NAMESPACES
from vllm_fleet.util.cache import ExpiringCache
from vllm_fleet.workloads.admission.decision import AdmissionDecision, rule
from vllm_fleet.workloads.admission.scope import mode_in
from vllm_fleet.workloads.gpu_pod import GpuPod
from vllm_fleet.workloads.node_fit import ImageLookups

CACHED_DECISIONS = 1024
LARGEST_CACHED_POD = 16 * 2**10


class WebhookCache:
    """Its owner runs the `caches`."""

    def __init__(self, kube: Kube) -> None:
        self._decisions: ExpiringCache[tuple[ImageLookups, AdmissionDecision]] = ExpiringCache(
            CACHED_DECISIONS
        )
        self.watch = FleetWatch(kube, self._decisions.clear)
        self._mode_labels: Informer[str] = Informer(
            kube,
            NAMESPACES,
            trim=lambda namespace: namespace["metadata"].get("labels", {}).get(MODE_LABEL),
            on_change=lambda _old, _new: None,
            labels=MODE_LABEL,
        )
        self.caches = [*self.watch.caches, self._mode_labels]

    def is_synced(self) -> bool:
        return all(cache.synced.is_set() for cache in self.caches)

    def mode_in(self, namespace: str) -> Mode:
        return mode_in(self._mode_labels.get(namespace), self.watch.policy.gate)

    def decision(
        self, namespace: str, pod: GpuPod, node_name: str | None, images: ImageLookups
    ) -> AdmissionDecision:
        mode = self.mode_in(namespace)
        key = (namespace, pod, node_name, mode)
        cached = self._decisions.get(key)
        if cached and cached[0] == images:
            return cached[1]
        decision = rule(pod, node_name, images, self.watch.policy, self.watch.fleet, mode)
        if len(repr(key)) <= LARGEST_CACHED_POD:  # Its author chooses its size.
            self._decisions.put(key, (images, decision))
        return decision
