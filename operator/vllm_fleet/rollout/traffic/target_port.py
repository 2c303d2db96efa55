"""Chooses the pod's port that the Services lead to. A lack of it is never made up for with vLLM's own."""

from collections.abc import Container
from dataclasses import replace
from datetime import datetime, timedelta

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.names import PORT, PORT_NAME
from vllm_fleet.manifests.metadata import TrafficState
from vllm_fleet.manifests.ports import Target, find_port
from vllm_fleet.manifests.service_adoption import ServiceAdoption
from vllm_fleet.rollout.input import RevisionState, RolloutInput, TargetPort

# A kubelet refreshes a pod's volumes at least every minute, plus up to half of that.
OPENING_TIME = timedelta(minutes=2)


def own_target_port(observed: RolloutInput, live: Target | None) -> TargetPort:
    """`live` is where our own Service leads, if there is one."""
    # An adopted Service that is deleted or given back leaves its port to the Services that remain.
    inherits = live is None or observed.spec.traffic.service.adopt
    port = _choose(observed, observed.status.target_port or live, inherits=inherits)
    return replace(port, live=live or observed.target_port.live, direct_port=observed.target_port.direct_port)


def adopted_target_port(observed: RolloutInput, adoption: ServiceAdoption) -> TargetPort:
    port = _choose(observed, adoption.current_target or observed.status.target_port, inherits=True)
    return replace(port, live=adoption.current_target, direct_port=adoption.direct_port)


def is_vllms(observed: RolloutInput, target: Target | None) -> bool:
    if target is None or target in (PORT, PORT_NAME):
        return target is not None
    ports = (find_port(each.resolved.template["spec"], target) for each in observed.revisions.values())
    return any(port and port.number == PORT for port in ports)


def _opens_at(observed: RolloutInput) -> datetime | None:
    """None once every pod has surely opened vLLM's port."""
    states = (pod.port for each in observed.revisions.values() for pod in each.pods if pod.port)
    times = (observed.now + OPENING_TIME if each.is_closed else each.since for each in states)
    return max((time for time in times if time > observed.now), default=None)


def _choose(observed: RolloutInput, current: Target | None, *, inherits: bool) -> TargetPort:
    """The Service selects pods of any revision, so it takes a port once all that serve have it."""
    wanted = observed.spec.traffic.service.target_port or (current if inherits else None) or PORT_NAME
    if current is None:
        return TargetPort(wanted, wanted)
    if is_vllms(observed, wanted) and not is_vllms(observed, current) and (opens_at := _opens_at(observed)):
        return TargetPort(current, current, observed.status.previous_target_port, opens_at=opens_at)
    status, revisions = observed.status, observed.revisions.values()
    serving = [
        each
        for each in revisions
        if each in (observed.stable, observed.target)
        or any(pod.traffic is TrafficState.SERVING for pod in each.pods)
    ]
    ports = filter(None, (wanted, current, status.previous_target_port))
    port = next((port for port in ports if all(_declares(each, port) for each in serving)), current)
    previous = status.previous.revision if status.previous else None
    if lacking := [r for r in revisions if (r.pods or r.hash == previous) and not _declares(r, port)]:
        is_way_back = port != current and any(_declares(each, current) for each in lacking)
        return TargetPort(port, wanted, current if is_way_back else status.previous_target_port)
    has_gone_back = wanted != port == status.previous_target_port
    return TargetPort(port, wanted, port if has_gone_back else None)


def target_port_for(observed: RolloutInput, serving: Container[str]) -> TargetPort:
    """The port for these replicas. It goes back if a decision gives traffic to any that lacks it."""
    port = observed.target_port
    lacking = (each for each in observed.revisions.values() if not _declares(each, port.in_force))
    if port.previous and any(replica.name in serving for each in lacking for replica in each.replicas):
        return replace(port, in_force=port.previous)
    return port


def revision_target(observed: RolloutInput, revision: str) -> Target:
    """Where the Service of one revision leads. It need not wait for the other revisions."""
    port = observed.target_port
    ports = filter(None, (port.wanted, port.in_force, port.previous))
    return next((each for each in ports if _declares(observed.revisions[revision], each)), port.in_force)


def proxy_bypass(observed: RolloutInput, earlier: RevisionState) -> Finding | None:
    """Why its pods must not serve again. The proxy that they lack may be all that authenticates clients."""
    port, pod = observed.target_port, earlier.resolved.template["spec"]
    fallback = find_port(pod, port.previous or PORT_NAME)
    if _declares(earlier, port.in_force) or (fallback and fallback.number != PORT):
        return None
    return Finding(
        code=Code.TARGET_PORT_NOT_FOUND,
        message=f"The pods of revision {earlier.hash} lack the port {port.in_force},"
        " so clients would reach vLLM without the proxy.",
        fix=f"To allow that, set spec.traffic.service.targetPort to {PORT_NAME}.",
    )


def missing_target_port(observed: RolloutInput) -> Finding | None:
    """Why clients could not reach the pods that the spec asks for."""
    port, revision = observed.target_port, observed.wanted
    if revision is None or port.opens_at:
        return None
    if not _declares(revision, port.wanted):
        is_set = observed.spec.traffic.service.target_port is not None
        source = "spec.traffic.service.targetPort is" if is_set else "The Service leads to"
        return Finding(
            code=Code.TARGET_PORT_NOT_FOUND,
            message=f"{source} {port.wanted}, and the spec's pods declare no such TCP port.",
            fix="Add it to a container in spec.podTemplate, or set spec.traffic.service.targetPort to a port"
            f" that they have. vLLM's own is {PORT_NAME}.",
        )
    if not _declares(revision, port.in_force):
        return Finding(
            code=Code.TARGET_PORT_NOT_FOUND,
            message=f"The old pods lack the port {port.wanted} and the new ones lack {port.in_force},"
            " so the Service could not reach both.",
            fix="Set spec.traffic.service.targetPort to a name or number that both declare, or keep the port"
            f" {port.in_force} in spec.podTemplate until this rollout has ended.",
        )
    return None


def _declares(revision: RevisionState, target: Target) -> bool:
    return find_port(revision.resolved.template["spec"], target) is not None
