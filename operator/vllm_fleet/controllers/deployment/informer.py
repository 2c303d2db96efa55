"""The roll of VLLMDeployments, which makes up for what kopf's stream cannot say.

kopf gives no sign that its first list is complete or how far its watch has come, and after an expired watch
it does not report what was deleted in the gap.
"""

from typing import NamedTuple

from vllm_fleet.api.base import Manifest
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.informer import Informer
from vllm_fleet.clients.kube.resources import VLLM_DEPLOYMENTS
from vllm_fleet.controllers.cluster_cache import ClusterCache
from vllm_fleet.controllers.records import Key


class Entry(NamedTuple):
    key: Key
    uid: str
    version: int


def roll(kube: Kube, cluster: ClusterCache) -> Informer[Entry]:
    """The cluster knows every deployment at least as well as this cache does."""

    def enter(manifest: Manifest) -> Entry:
        metadata = manifest["metadata"]
        name, namespace = metadata["name"], metadata["namespace"]
        new = Entry((namespace, name), metadata["uid"], int(metadata["resourceVersion"]))
        old = cache.get(name, namespace)
        if old and new.version < old.version:  # etcd has been restored from a snapshot.
            cluster.forget_deployment(old.key, old.uid)
        cluster.observe_deployment(manifest)
        return new

    def strike(old: Entry | None, new: Entry | None) -> None:
        if old and new is None:
            cluster.forget_deployment(old.key, old.uid)

    cache: Informer[Entry] = Informer(kube, VLLM_DEPLOYMENTS, trim=enter, on_change=strike)
    return cache
