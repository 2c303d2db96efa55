"""Which container of any pod has failed, and what keeps a pod from starting."""

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.names import CONTAINER
from vllm_fleet.diagnosis.crashes import crash_of

_STARTING = (None, "ContainerCreating", "PodInitializing", "CrashLoopBackOff")


def failed_container(pod: Manifest, wanted: str | None) -> Manifest:
    """Its status, which is empty for a pod that has no node yet. Raises LookupError for a wrong name."""
    status = pod.get("status") or {}
    containers = [*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())]
    if wanted and containers:
        containers = [container for container in containers if container["name"] == wanted]
        if not containers:
            raise LookupError(f"the pod {pod['metadata']['name']} has no container {wanted}")

    def interest(container: Manifest) -> tuple[bool, bool, bool]:
        has_failed = bool(crash_of(container) or container_refusal(container))
        return has_failed and not container.get("ready"), has_failed, container["name"] == CONTAINER

    return max(containers, key=interest, default={})


def container_refusal(container: Manifest) -> str | None:
    """Why the kubelet cannot start it."""
    waiting = (container.get("state") or {}).get("waiting") or {}
    return (
        None if waiting.get("reason") in _STARTING else f"{waiting['reason']}: {waiting.get('message', '')}"
    )


def pod_refusal(pod: Manifest) -> str | None:
    """An eviction, or the scheduler's objection."""
    status = pod.get("status") or {}
    unscheduled = (c for c in status.get("conditions") or () if c.get("reason") == "Unschedulable")
    source = status if status.get("reason") else next(unscheduled, None)
    return f"{source['reason']}: {source.get('message', '')}" if source else None
