"""What a pod needs to close vLLM's port, and the annotation that tells it to."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import unquote

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.names import GROUP, PORT, PORT_NAME
from vllm_fleet.manifests.pod import literal, vllm_container
from vllm_fleet.manifests.pod_code import PACKAGE
from vllm_fleet.manifests.ports import running_containers

PORT_ANNOTATION = f"{GROUP}/port"
GUARD = f"{PACKAGE}.guard.middleware.Guard"


class PortState(NamedTuple):
    is_closed: bool
    since: datetime = datetime.fromtimestamp(0, UTC)
    """When the pod closes the port, or by when it has surely opened it."""

    def __str__(self) -> str:
        state = "closed" if self.is_closed else "open"
        return f"{state} {self.since.timestamp():.0f}"


def port_state_of(pod: Manifest) -> PortState | None:
    """None if it cannot close the port."""
    if GUARD not in (vllm_container(pod).get("args") or ()):
        return None
    state, _, since = (pod["metadata"].get("annotations") or {}).get(PORT_ANNOTATION, "").partition(" ")
    with suppress(ValueError, OverflowError, OSError):  # Anyone may edit an annotation.
        return PortState(state == "closed", datetime.fromtimestamp(float(since), UTC))
    return PortState(False)


def open_paths(pod: Manifest) -> Manifest:
    """The variable that lists what stays open to a GET: the metrics, and whatever the kubelet asks for."""
    paths = {"/health", "/metrics"}
    for container in running_containers(pod):
        probes = (container.get(f"{kind}Probe") for kind in ("startup", "readiness", "liveness"))
        for handler in (*probes, *(container.get("lifecycle") or {}).values()):
            request = handler.get("httpGet") if isinstance(handler, dict) else None
            if isinstance(request, dict) and request.get("port") in (PORT, PORT_NAME):
                paths.add("/" + unquote(str(request.get("path", "")).partition("?")[0]).removeprefix("/"))
    return {"name": "VLLMFLEET_OPEN_PATHS", "value": literal(json.dumps(sorted(paths)))}
