"""Keeps a pod's other containers running until vLLM has drained, whatever their images hold."""

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.names import CONTAINER, PORT
from vllm_fleet.manifests.pod import vllm_container
from vllm_fleet.manifests.ports import (
    Target,
    is_native_sidecar,
    protocol_of,
    running_containers,
    with_probe_ports,
)

_DEFAULT_GRACE_SECONDS = 30
# The drain's middleware answers this once the drain has ended.
_AWAIT_DRAIN = {"httpGet": {"path": "/vllm-fleet/drained", "port": PORT}}
# A sleep holds the pod's GPUs at every stop, however soon vLLM has drained.
USUAL_SLEEP_SECONDS = 615

_ISTIO = {"sidecar.istio.io/nativeSidecar": "true"}
_LINKERD = {
    "config.alpha.linkerd.io/proxy-enable-native-sidecar": "true",
    "config.beta.linkerd.io/proxy-enable-native-sidecar": "true",
    # Its injector refuses a native sidecar that would also wait, as the namespace may ask.
    "config.alpha.linkerd.io/proxy-wait-before-exit-seconds": "0",
}
_LINKERD_INBOUND_PORT = 4143


def mesh_annotations(template: Manifest) -> dict[str, str]:
    """Ask a mesh for a native sidecar, unless the user has chosen. They mean nothing without the mesh."""
    theirs = {key.rpartition("/")[2] for key in template["metadata"].get("annotations") or ()}
    meshes = (mesh for mesh in (_ISTIO, _LINKERD) if theirs.isdisjoint(key.split("/")[1] for key in mesh))
    return {key: value for mesh in meshes for key, value in mesh.items()}


def other_ports(template: Manifest) -> set[int]:
    """The TCP ports that are declared beside vLLM's."""
    ports = (port for each in running_containers(template["spec"]) for port in each.get("ports") or ())
    numbers = (port.get("containerPort") for port in ports if protocol_of(port) == "TCP")
    return {each for each in numbers if isinstance(each, int)} - {PORT}


def proxy_ports(template: Manifest) -> list[int]:
    """Where a client may be connected to a proxy in the pod. Istio's closes its own as the pod stops."""
    return sorted({_LINKERD_INBOUND_PORT, *other_ports(template)})


def with_lasting_sidecars(template: Manifest, sleep: int | None, *, may_be_native: bool) -> Manifest:
    """The kubelet stops all of `containers` at once, but a native sidecar only after they have ended.

    `sleep` is for a pod with no middleware, which cannot say when its drain has ended.
    """
    pod = template["spec"]
    others = [each for each in pod["containers"] if each["name"] != CONTAINER]
    native = [each for each in others if may_be_native and _can_start_first(each)]
    init = [*pod.get("initContainers", ()), *map(_native, native)]
    vllm = vllm_container(template)
    ports = list(vllm.get("ports", ()))
    # vLLM's container may declare a port on a proxy's behalf.
    portless = sleep and (sleep if len(ports) > 1 else min(sleep, USUAL_SLEEP_SECONDS))
    staying = [_waiting(c, sleep if c.get("ports") else portless) for c in others if c not in native]
    init = [_hand_over_ports(each, ports) if is_native_sidecar(each) else each for each in init]
    containers = {"containers": [vllm | {"ports": ports}, *staying]}
    return template | {"spec": pod | containers | ({"initContainers": init} if init else {})}


def _can_start_first(container: Manifest) -> bool:
    """vLLM would wait for a native sidecar's postStart hook, which may itself be waiting for vLLM."""
    restarts = container.get("restartPolicy", "Always") == "Always"
    return restarts and "postStart" not in container.get("lifecycle", {})


def _native(container: Manifest) -> Manifest:
    """vLLM would wait for its startup probe too, and a proxy's probe often leads to vLLM."""
    native: Manifest = container | {"restartPolicy": "Always"}
    if startup := native.pop("startupProbe", None):
        tries = (startup.get("failureThreshold") or 3) * (startup.get("periodSeconds") or 10)
        allowed = startup.get("initialDelaySeconds", 0) + tries
        readiness = {key: value for key, value in startup.items() if key != "terminationGracePeriodSeconds"}
        native.setdefault("readinessProbe", readiness)
        if liveness := native.get("livenessProbe"):
            delay = max(allowed, liveness.get("initialDelaySeconds", 0))
            native["livenessProbe"] = liveness | {"initialDelaySeconds": delay}
    return native


def _waiting(container: Manifest, sleep: int | None) -> Manifest:
    """The kubelet does the waiting, so it takes no shell."""
    hooks = container.get("lifecycle", {})
    if "preStop" in hooks or sleep == 0:
        return container
    # The hook runs before a failed probe's restart too.
    probes = {
        name: {"terminationGracePeriodSeconds": _DEFAULT_GRACE_SECONDS} | container[name]
        for name in ("startupProbe", "livenessProbe")
        if name in container
    }
    hook = {"sleep": {"seconds": sleep}} if sleep else _AWAIT_DRAIN
    return container | probes | {"lifecycle": hooks | {"preStop": hook}}


def _hand_over_ports(sidecar: Manifest, ports: list[Manifest]) -> Manifest:
    """Moves its named ports and host ports to `ports`, unless they are taken there.

    Before Kubernetes 1.33, a Service finds a port's name only in `containers`. A pod has one network, so
    the port reaches the same process whichever container declares it.
    """
    kept: list[Manifest] = []
    numbers: dict[str, Target] = {}
    for port in sidecar.get("ports", ()):
        if not (port.get("name") or port.get("hostPort")) or any(_clash(port, each) for each in ports):
            kept.append(port)
            continue
        ports.append(port)
        if "name" in port:
            numbers[str(port["name"])] = port.get("containerPort", 0)
    rest = {key: value for key, value in with_probe_ports(sidecar, numbers).items() if key != "ports"}
    return rest | ({"ports": kept} if kept else {})


def _clash(one: Manifest, other: Manifest) -> bool:
    same_number = one.get("containerPort") == other.get("containerPort")
    same_name = "name" in one and one["name"] == other.get("name")
    return same_name or (same_number and protocol_of(one) == protocol_of(other))
