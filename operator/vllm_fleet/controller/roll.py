"""The roll of VLLMDeployments, which makes up for what kopf's stream cannot say.

kopf gives no sign that its first list is complete or how far its watch has come, and after an expired watch
it does not report what was deleted in the gap.
"""

from vllm_fleet.api.base import Manifest
from vllm_fleet.controller.cluster import Cluster
from vllm_fleet.controller.records import Key
from vllm_fleet.kube.cache import Cache
from vllm_fleet.kube.client import Kube
from vllm_fleet.kube.resources import VLLM_DEPLOYMENTS

Entry = tuple[Key, str]  # With the uid.


def roll(kube: Kube, cluster: Cluster) -> Cache[Entry]:
    """The cluster knows every deployment at least as well as this cache does."""

    def enter(manifest: Manifest) -> Entry:
        cluster.observe_deployment(manifest)
        metadata = manifest["metadata"]
        return (metadata["namespace"], metadata["name"]), metadata["uid"]

    def strike(old: Entry | None, _: Entry | None) -> None:
        if old:
            cluster.forget_deployment(*old)

    return Cache(kube, VLLM_DEPLOYMENTS, trim=enter, on_change=strike)
