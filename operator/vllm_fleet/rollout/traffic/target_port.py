"""Chooses the pod's port that the Services lead to. A lack of it is never made up for with vLLM's own."""

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.names import PORT_NAME
from vllm_fleet.manifests.ports import Target, find_port
from vllm_fleet.manifests.service_adoption import ServiceAdoption
from vllm_fleet.rollout.input import RevisionState, RolloutInput, TargetPort


def own_target_port(observed: RolloutInput, live: Target | None) -> TargetPort:
    """`live` is where our own Service leads, if there is one."""
    # An adopted Service that is deleted or given back leaves its port to the Services that remain.
    inherits = live is None or observed.spec.traffic.service.adopt
    return _choose(observed, observed.status.target_port or live, inherits=inherits)


def adopted_target_port(observed: RolloutInput, adoption: ServiceAdoption) -> TargetPort:
    return _choose(observed, adoption.current_target or observed.status.target_port, inherits=True)


def _choose(observed: RolloutInput, current: Target | None, *, inherits: bool) -> TargetPort:
    """The Service selects pods of any revision, so it takes a port once all that may serve have it."""
    wanted = observed.spec.traffic.service.target_port or (current if inherits else None) or PORT_NAME
    status = observed.status
    returnable = {each.revision for each in (status.stable, status.previous) if each}
    may_serve = (
        each
        for each in observed.revisions.values()
        if each.pods or each.hash in returnable or each is observed.target
    )
    if current is None or all(_declares(each, wanted) for each in may_serve):
        return TargetPort(wanted, wanted)
    return TargetPort(current, wanted)


def revision_target(observed: RolloutInput, revision: str) -> Target:
    """Where the Service of one revision leads. It need not wait for the other revisions."""
    port = observed.target_port
    return port.wanted if _declares(observed.revisions[revision], port.wanted) else port.in_force


def missing_target_port(observed: RolloutInput) -> Finding | None:
    """Why clients could not reach the pods that the spec asks for."""
    port, revision = observed.target_port, observed.wanted
    if revision is None:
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
