"""The devices that a pod holds on its node, by the scheduler's arithmetic."""

from collections import Counter
from collections.abc import Callable

from vllm_fleet.api.base import Manifest
from vllm_fleet.util.quantity import whole_units


def devices_held(pod_manifest: Manifest) -> dict[str, int]:
    """Counts by extended resource. A terminating pod still holds its devices; a finished one holds none."""
    if (pod_manifest.get("status") or {}).get("phase") in ("Succeeded", "Failed"):
        return {}
    spec = pod_manifest.get("spec") or {}
    return dict(pod_total(spec, devices_requested) + _devices(spec.get("overhead") or {}))


def pod_total(spec: Manifest, amounts_of: Callable[[Manifest], Counter[str]]) -> Counter[str]:
    """The most that its containers take at any one time."""
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    # An init container runs alone but for the sidecars before it, and those stay for the pod's life.
    for container in spec.get("initContainers") or ():
        if container.get("restartPolicy") == "Always":
            running += amounts_of(container)
        else:
            peak |= running + amounts_of(container)
    for container in spec.get("containers") or ():
        running += amounts_of(container)
    return running | peak


def devices_requested(container: Manifest) -> Counter[str]:
    """A limit with no request is a request, as the API server would default it."""
    resources = container.get("resources") or {}
    return _devices((resources.get("limits") or {}) | (resources.get("requests") or {}))


def _devices(quantities: Manifest) -> Counter[str]:
    extended = (name for name in quantities if "/" in name and "kubernetes.io/" not in name)
    return +Counter({name: whole_units(quantities[name]) for name in extended})
