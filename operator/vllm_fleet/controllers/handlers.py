"""Our whole contact with kopf. Its other handler kinds write to the objects that they watch."""

from typing import Any

import kopf

from vllm_fleet.api.names import GROUP, VERSION
from vllm_fleet.clients.kube.client import PAGE_SIZE, Kube
from vllm_fleet.clients.kube.kopf_runtime import kopf_registry, kopf_settings
from vllm_fleet.clients.kube.resources import VLLM_DEPLOYMENTS
from vllm_fleet.controllers.cluster_cache import ClusterCache


def handlers(kube: Kube, cluster: ClusterCache) -> kopf.OperatorRegistry:
    registry = kopf_registry(kube)

    # It must return None: kopf would write any other value to status.
    @kopf.on.event(GROUP, VERSION, VLLM_DEPLOYMENTS.plural, registry=registry)
    async def deployment_changed(event: kopf.RawEvent, **_: Any) -> None:
        manifest: dict[str, Any] = dict(event["object"])
        metadata = manifest["metadata"]
        if event["type"] == "DELETED":
            cluster.forget_deployment((metadata["namespace"], metadata["name"]), metadata["uid"])
        else:
            cluster.observe_deployment(manifest)

    return registry


class _NoDiffs(kopf.AnnotationsDiffBaseStorage):
    """kopf copies and compares each event's object for the handlers of changes, of which we have none."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}


def settings() -> kopf.OperatorSettings:
    tuned = kopf_settings()
    tuned.persistence.diffbase_storage = _NoDiffs()
    tuned.watching.chunk_size = PAGE_SIZE
    return tuned
