"""How many replicas each revision should have, and which of them get traffic."""

from dataclasses import dataclass

from vllm_fleet.api.status import RouteStatus
from vllm_fleet.manifests.metadata import TrafficState
from vllm_fleet.rollout.allocation.gpus import ActiveRevisions, StepTarget, allocate
from vllm_fleet.rollout.allocation.limits import Limits
from vllm_fleet.rollout.input import RevisionState, RolloutInput
from vllm_fleet.rollout.traffic.split import Split, split


@dataclass(frozen=True)
class DesiredRevision:
    replicas: int
    initial_traffic: TrafficState
    """Of its new replicas. With SERVING, a replacement takes traffic even while the operator is down."""
    traffic: dict[str, TrafficState]
    """By replica."""
    keeps_last_replica: bool = False
    """A Gateway answers 503 for its weight of a revision that has no pod, so that one may not be evicted."""


@dataclass(frozen=True)
class DesiredState:
    revisions: dict[str, DesiredRevision]
    """By revision, the target first. Any other revision's workload goes."""
    weights: dict[str, int]
    route: RouteStatus | None

    @property
    def serving(self) -> set[str]:
        """The replicas that should get traffic once they are ready."""
        states = (entry for revision in self.revisions.values() for entry in revision.traffic.items())
        return {replica for replica, traffic in states if traffic is TrafficState.SERVING}


def desired_state(observed: RolloutInput, active: ActiveRevisions, goal: StepTarget) -> DesiredState:
    stable, replicas, router = active.stable, observed.spec.replicas, observed.router
    leftovers = [r for r in active.leftovers if r.pods or r.terminating or r.scale]
    is_moving = active.target or any(r.pods or r.scale or observed.draining(r) for r in leftovers)
    if not (active.target or active.previous or leftovers or observed.status.route):
        weights, traffic = {stable.hash: 100}, {each.name: TrafficState.SERVING for each in stable.replicas}
        whole = DesiredRevision(replicas, TrafficState.SERVING, traffic)
        return DesiredState({stable.hash: whole}, weights, router.next_route(weights))

    allocation = allocate(observed, active, goal)
    shares = split(
        allocation.members, active, goal.weight, Limits.of(observed.spec), is_weighted=router.is_weighted
    )
    route = router.next_route(shares.weights)
    revisions = {}
    for revision in filter(None, (active.target, stable, active.previous, *leftovers)):
        members, leaving = allocation.members[revision], allocation.leaving[revision]
        initial, size = _initial_traffic(revision, active, shares), len(members)
        idle = TrafficState.WARM if revision is active.previous else TrafficState.STANDBY
        traffic = {each.name: idle if each.ready else initial for each in revision.replicas}
        traffic |= dict.fromkeys(traffic.keys() & shares.serving, TrafficState.SERVING)
        traffic |= {each.name: TrafficState.LEAVING for each in leaving}
        loses_its_last = any(each.ready for each in leaving) and not any(each.ready for each in members)
        if loses_its_last and router.may_still_send_to(route, revision.hash):
            size = max(size, revision.scale or 0)
        if revision is stable and not is_moving:
            # Pods for which there is no room stay pending, which is what wakes an autoscaler.
            size = replicas
        shares_route = router.is_weighted and 0 < shares.weights.get(revision.hash, 0) < 100
        revisions[revision.hash] = DesiredRevision(size, initial, traffic, keeps_last_replica=shares_route)
    return DesiredState(revisions, shares.weights, route)


def _initial_traffic(revision: RevisionState, active: ActiveRevisions, shares: Split) -> TrafficState:
    if revision is active.previous:
        return TrafficState.WARM
    target_weight = shares.weights.get(active.target.hash, 0) if active.target else 0
    serves = (
        target_weight < 100 if revision is active.stable else revision is active.target and target_weight > 0
    )
    return TrafficState.SERVING if serves else TrafficState.STANDBY
