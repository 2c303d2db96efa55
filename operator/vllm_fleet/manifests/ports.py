"""Where a Service's port leads in a pod."""

import re
from dataclasses import dataclass

from vllm_fleet.api.base import Manifest

Target = int | str
"""A targetPort: a container port's number or name."""

_MONITORING = {"metrics", "metric", "monitor", "monitoring", "prom", "prometheus", "exporter", "telemetry"}


@dataclass(frozen=True)
class PodPort:
    container: Manifest
    number: int


def target_of(service_port: Manifest) -> Target:
    target: Target = service_port.get("targetPort") or service_port["port"]
    return target


def protocol_of(port: Manifest) -> str:
    return str(port.get("protocol") or "TCP")


def says_metrics(names: str) -> bool:
    return not _MONITORING.isdisjoint(re.split("[^a-z]+", names))


def is_native_sidecar(init_container: Manifest) -> bool:
    return init_container.get("restartPolicy") == "Always"


def running_containers(pod: Manifest) -> list[Manifest]:
    """Those that run for as long as the pod does."""
    return [*pod.get("containers", ()), *filter(is_native_sidecar, pod.get("initContainers") or ())]


def find_port(pod: Manifest, target: Target, protocol: str = "TCP") -> PodPort | None:
    """The first that a container declares by that number or name, as Kubernetes picks it."""
    for container in running_containers(pod):
        for port in container.get("ports") or ():
            if target in (port.get("containerPort"), port.get("name")) and protocol_of(port) == protocol:
                return PodPort(container, port.get("containerPort", 0))
    return None


def with_probe_ports(container: Manifest, targets: dict[str, Target]) -> Manifest:
    """The container with those port names replaced in its probes and hooks."""

    def replaced(handler: Manifest) -> Manifest:
        actions = ((kind, handler.get(kind)) for kind in ("httpGet", "tcpSocket"))
        return handler | {
            kind: action | {"port": targets[str(action["port"])]}
            for kind, action in actions
            if isinstance(action, dict) and str(action.get("port")) in targets
        }

    probes = ("startupProbe", "readinessProbe", "livenessProbe")
    changes = {name: replaced(container[name]) for name in probes if isinstance(container.get(name), dict)}
    if hooks := container.get("lifecycle"):
        changes["lifecycle"] = {
            name: replaced(hook) if isinstance(hook, dict) else hook for name, hook in hooks.items()
        }
    return container | changes
