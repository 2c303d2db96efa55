"""Names, labels and ownership of the objects that a VLLMDeployment owns, and of its pods."""

import hashlib
import json
from enum import Enum

from vllm_fleet.api import names
from vllm_fleet.api.base import Manifest
from vllm_fleet.api.deployment import Metadata
from vllm_fleet.api.names import API_VERSION, DEPLOYMENT_LABEL, GROUP, REVISION_LABEL

# A ReplicaSet's copy of its ControllerRevision, so that either can restore the other.
RECORD_ANNOTATION = f"{GROUP}/record"

_LONGEST_SERVICE_NAME = 63

# Among pods that are ready, a shrinking ReplicaSet gives up those of the lowest cost.
_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"


def fingerprint(value: object, length: int = 10) -> str:
    canonical = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()[:length]


def child_name(deployment: str, suffix: str) -> str:
    """Short enough for any kind of object, and distinct even for long names that share a beginning."""
    room = _LONGEST_SERVICE_NAME - len(suffix) - 1
    if len(deployment) > room:
        deployment = f"{deployment[: room - 7]}-{fingerprint(deployment, 6)}"
    return f"{deployment}-{suffix}"


def revision_labels(deployment: str, revision: str) -> dict[str, str]:
    return {DEPLOYMENT_LABEL: deployment, REVISION_LABEL: revision}


def common_labels(deployment: str) -> dict[str, str]:
    return {
        "app.kubernetes.io/name": "vllm",
        "app.kubernetes.io/managed-by": "vllm-fleet",
        DEPLOYMENT_LABEL: deployment,
    }


def owned(owner: Metadata, name: str, revision: str | None = None) -> Manifest:
    """Metadata for a child. The owner reference is all the clean-up there is: no finalizer can get stuck."""
    reference = {"apiVersion": API_VERSION, "kind": "VLLMDeployment", "name": owner.name, "uid": owner.uid}
    return {
        "name": name,
        "namespace": owner.namespace,
        "labels": common_labels(owner.name) | ({REVISION_LABEL: revision} if revision else {}),
        "ownerReferences": [reference | {"controller": True, "blockOwnerDeletion": True}],
    }


def owned_by_revision(owner: Metadata, revision: str) -> Manifest:
    return owned(owner, child_name(owner.name, revision), revision)


def controller_reference(metadata: Manifest) -> Manifest:
    """The owner reference that controls an object. Empty if none does."""
    return next((each for each in metadata.get("ownerReferences") or () if each.get("controller")), {})


class TrafficState(Enum):
    """A pod's part in serving: its traffic label, and its deletion cost."""

    SERVING = (names.SERVING, "0")
    STANDBY = (names.STANDBY, "-1")
    WARM = (names.WARM, "-1")
    """Of the previous revision: kept for a quick rollback, unless its GPUs are needed."""
    LEAVING = (names.STANDBY, "-2")


def traffic_metadata(traffic: TrafficState) -> Manifest:
    label, cost = traffic.value
    return {"labels": {names.TRAFFIC_LABEL: label}, "annotations": {_DELETION_COST: cost}}


def traffic_state_of(metadata: Manifest) -> TrafficState | None:
    label = (metadata.get("labels") or {}).get(names.TRAFFIC_LABEL)
    cost = (metadata.get("annotations") or {}).get(_DELETION_COST)
    if (label, cost) == TrafficState.LEAVING.value:
        return TrafficState.LEAVING
    return next((each for each in TrafficState if each.value[0] == label), None)
