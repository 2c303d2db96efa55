"""A pod's status, as the kubelet would write it."""

from e2e.lab.api import Object
from e2e.lab.nodes import timestamp

_Unmet = tuple[str, str | None] | None  # The reason and message of a condition that is false.


def pod_status(
    pod: Object, init: list[Object], main: list[Object], previous: Object, finished: bool
) -> Object:
    """Build it from the containers' statuses. `finished` means that none of them will run again."""
    phase = _phase(main, finished)
    specs = pod["spec"].get("initContainers", [])
    sidecars = [each for each, spec in zip(init, specs, strict=True) if spec.get("restartPolicy") == "Always"]
    # A sidecar holds up the pod only until it has started, and from then on counts towards readiness.
    is_under_way = any("containerID" in each for each in main)
    awaited = [each for each in init if each not in sidecars or not (each["started"] or is_under_way)]
    uninitialized = _not_ready(awaited, "ContainersNotInitialized", "incomplete")
    unready = _not_ready([*sidecars, *main], "ContainersNotReady", "unready")
    if finished:
        unready = ("PodCompleted" if phase == "Succeeded" else "PodFailed", None)
    conditions: dict[str, _Unmet] = {
        "PodReadyToStartContainers": None,
        "Initialized": uninitialized,
        "Ready": unready or _closed_gate(pod),
        "ContainersReady": unready,
        "PodScheduled": None,
    }
    earlier = previous.get("conditions") or pod["status"].get("conditions", [])
    return {
        "phase": phase,
        "startTime": previous.get("startTime") or timestamp(),
        "conditions": [_condition(name, unmet, earlier) for name, unmet in conditions.items()],
        "initContainerStatuses": [dict(status) for status in init],
        "containerStatuses": [dict(status) for status in main],
    }


def _phase(main: list[Object], finished: bool) -> str:
    if finished:
        succeeded = all(status["state"].get("terminated", {}).get("exitCode") == 0 for status in main)
        return "Succeeded" if succeeded else "Failed"
    return "Running" if all("containerID" in status for status in main) else "Pending"


def _not_ready(statuses: list[Object], reason: str, adjective: str) -> _Unmet:
    names = " ".join(status["name"] for status in statuses if not status["ready"])
    return (reason, f"containers with {adjective} status: [{names}]") if names else None


def _closed_gate(pod: Object) -> _Unmet:
    true = {c["type"] for c in pod["status"].get("conditions", []) if c["status"] == "True"}
    for gate in pod["spec"].get("readinessGates", []):
        if gate["conditionType"] not in true:
            return (
                "ReadinessGatesNotReady",
                f'the status of pod readiness gate "{gate["conditionType"]}" is not "True"',
            )
    return None


def _condition(name: str, unmet: _Unmet, earlier: list[Object]) -> Object:
    status = "False" if unmet else "True"
    reason, message = unmet or (None, None)
    since = next(
        (c["lastTransitionTime"] for c in earlier if (c["type"], c["status"]) == (name, status)), None
    )
    return {
        "type": name,
        "status": status,
        "reason": reason,
        "message": message,
        "lastTransitionTime": since or timestamp(),
    }
