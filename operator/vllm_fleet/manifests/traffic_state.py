"""A pod's part in serving, as its label and annotation state it."""

from enum import Enum

from vllm_fleet.api import names
from vllm_fleet.api.base import Manifest

# Among pods that are ready, a shrinking ReplicaSet gives up those of the lowest cost.
_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"


class TrafficState(Enum):
    """The traffic label, and the deletion cost."""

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
