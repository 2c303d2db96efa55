"""How many pods each revision should have, and the role of each pod."""

from dataclasses import dataclass

from vllm_fleet.api.status import RouteStatus
from vllm_fleet.manifests.traffic_state import TrafficState
from vllm_fleet.rollout.allocation.gpus import ActiveRevisions, StepTarget, allocate
from vllm_fleet.rollout.allocation.limits import Limits
from vllm_fleet.rollout.input import RevisionState, RolloutInput
from vllm_fleet.rollout.traffic.split import Split, split
from vllm_fleet.rollout.traffic.timing import may_still_send_to, next_route


@dataclass(frozen=True)
class DesiredRevision:
    replicas: int
    role: TrafficState
    """That of its new pods. With SERVING, a replacement takes traffic even while the operator is down."""
    roles: dict[str, TrafficState]
    """By pod."""
    keeps_last_pod: bool = False
    """A Gateway answers 503 for its weight of a revision that has no pod, so that one may not be evicted."""


@dataclass(frozen=True)
class DesiredState:
    wants: dict[str, DesiredRevision]
    """By revision, the target first. Any other revision's ReplicaSet goes."""
    weights: dict[str, int]
    route: RouteStatus | None


def lay_out(world: RolloutInput, cast: ActiveRevisions | None, aim: StepTarget) -> DesiredState:
    if cast is None:
        return DesiredState({}, {}, None)
    stable, replicas = cast.stable, world.spec.replicas
    leftovers = [r for r in cast.leftovers(world) if r.pods or r.terminating or r.replicas]
    is_moving = cast.target or any(r.pods or r.replicas or world.draining(r) for r in leftovers)
    if not (cast.target or cast.previous or leftovers or world.status.route):
        weights = {stable.hash: 100}
        want = DesiredRevision(
            replicas,
            TrafficState.SERVING,
            dict.fromkeys((pod.name for pod in stable.pods), TrafficState.SERVING),
        )
        return DesiredState({stable.hash: want}, weights, next_route(world, weights))

    by_gateway = world.spec.traffic.gateway is not None
    allocation = allocate(world, cast, aim)
    traffic = split(allocation.members, cast, aim.weight, Limits.of(world.spec), by_gateway=by_gateway)
    route = next_route(world, traffic.weights)
    wants = {}
    for revision in filter(None, (cast.target, stable, cast.previous, *leftovers)):
        members, leaving = allocation.members[revision], allocation.leaving[revision]
        role, size = _role_of_new_pods(revision, cast, traffic), len(members)
        idle = TrafficState.WARM if revision is cast.previous else TrafficState.STANDBY
        roles = {pod.name: idle if pod.ready else role for pod in revision.pods}
        roles |= dict.fromkeys(roles.keys() & traffic.serving, TrafficState.SERVING)
        roles |= {pod.name: TrafficState.LEAVING for pod in leaving}
        loses_last_pod = any(pod.ready for pod in leaving) and not any(pod.ready for pod in members)
        if loses_last_pod and may_still_send_to(world, route, revision.hash):
            size = max(size, revision.replicas or 0)
        if revision is stable and not is_moving:
            # Pods for which there is no room stay pending, which is what wakes an autoscaler.
            size = replicas
        shares_route = by_gateway and 0 < traffic.weights.get(revision.hash, 0) < 100
        wants[revision.hash] = DesiredRevision(size, role, roles, keeps_last_pod=shares_route)
    return DesiredState(wants, traffic.weights, route)


def _role_of_new_pods(revision: RevisionState, cast: ActiveRevisions, traffic: Split) -> TrafficState:
    if revision is cast.previous:
        return TrafficState.WARM
    target_weight = traffic.weights.get(cast.target.hash, 0) if cast.target else 0
    serves = target_weight < 100 if revision is cast.stable else revision is cast.target and target_weight > 0
    return TrafficState.SERVING if serves else TrafficState.STANDBY
