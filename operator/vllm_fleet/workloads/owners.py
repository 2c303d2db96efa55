"""Which workload a pod belongs to."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.names import DEPLOYMENT_LABEL
from vllm_fleet.manifests.metadata import controller_reference


@dataclass(frozen=True, order=True, slots=True)
class Owner:
    namespace: str
    kind: str
    name: str


def itself(manifest: Manifest) -> Owner:
    return Owner(manifest["metadata"]["namespace"], manifest["kind"], manifest["metadata"]["name"])


def controller_of(metadata: Manifest) -> Owner | None:
    controller = controller_reference(metadata)
    return Owner(metadata["namespace"], controller["kind"], controller["name"]) if controller else None


def owner_of_pod(metadata: Manifest) -> Owner:
    """From the pod alone, so that reading pods is the only permission needed."""
    namespace, labels = metadata["namespace"], metadata.get("labels") or {}
    if DEPLOYMENT_LABEL in labels:
        return Owner(namespace, "VLLMDeployment", labels[DEPLOYMENT_LABEL])
    controller = controller_of(metadata)
    if controller is None or controller.kind == "Node":  # A node owns the mirrors of its static pods.
        return Owner(namespace, "Pod", metadata["name"])
    stem, _, suffix = controller.name.rpartition("-")
    if controller.kind == "ReplicaSet" and suffix == labels.get("pod-template-hash"):
        return Owner(namespace, "Deployment", stem)
    return controller


def lineage(owner: Owner, controllers: Mapping[Owner, Owner]) -> Iterator[Owner]:
    """It, and then each one above it. Owner references can form a circle."""
    seen: set[Owner] = set()
    while owner not in seen:
        yield owner
        seen.add(owner)
        owner = controllers.get(owner, owner)
