"""How many replicas each revision should have, and which of them get traffic."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from vllm_fleet.api.base import count_of
from vllm_fleet.api.status import RouteStatus
from vllm_fleet.cluster.replicas import Replica
from vllm_fleet.manifests.metadata import TrafficState
from vllm_fleet.rollout.allocation.drains import all_but_one, drain_under, is_pinned, plan_drains
from vllm_fleet.rollout.allocation.gpus import ActiveRevisions, StepTarget, allocate
from vllm_fleet.rollout.allocation.limits import Limits
from vllm_fleet.rollout.input import RevisionState, RolloutInput
from vllm_fleet.rollout.nodes.exclusions import has_room_elsewhere
from vllm_fleet.rollout.traffic.split import Split, split


@dataclass(frozen=True)
class DesiredRevision:
    replicas: int
    initial_traffic: TrafficState
    """Of its new replicas. With SERVING, a replacement takes traffic even while the operator is down."""
    traffic: dict[str, TrafficState]
    """By replica."""
    evictable: int | str
    """Its budget's maxUnavailable."""
    moving: dict[str, str] = field(default_factory=dict)
    """By replica, why it has a replacement, which `replicas` includes until that is ready."""
    holds_up_drain: Replica | None = None
    withholds: bool = False
    """Whether it has a weight, and a replica that must get none of it."""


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
    spec, limits = observed.spec, Limits.of(observed.spec)
    is_drained = any(each.leader.moving or drain_under(observed, each) for each in stable.replicas)
    if not (active.target or active.previous or leftovers or observed.status.route or is_drained):
        weights, traffic = {stable.hash: 100}, {each.name: TrafficState.SERVING for each in stable.replicas}
        evictable = (
            spec.disruption.max_unavailable if spec.rollout.allow_downtime else all_but_one(spec, replicas)
        )
        whole = DesiredRevision(replicas, TrafficState.SERVING, traffic, evictable)
        return DesiredState({stable.hash: whole}, weights, router.next_route(weights))

    allocation = allocate(observed, active, goal)
    present = list(filter(None, (active.target, stable, active.previous, *leftovers)))

    def split_without(relieved: RevisionState | None) -> Split:
        members = {each: [] if each is relieved else kept for each, kept in allocation.members.items()}
        return split(members, active, goal.weight, limits, is_weighted=router.is_weighted)

    shares = split_without(None)
    guarded = [each for each in present if _keeps_last_replica(observed, shares.weights.get(each.hash, 0))]
    drains = plan_drains(observed, active, allocation, shares.weights, guarded)
    if drains.waiting:
        shares = split_without(drains.relieved)
    route = router.next_route(shares.weights)
    revisions = {}
    for revision in present:
        members, leaving = allocation.members[revision], allocation.leaving[revision]
        size, idle = len(members), TrafficState.WARM if revision is active.previous else TrafficState.STANDBY
        initial = TrafficState.SERVING if _starts_serving(revision, active, shares, goal, limits) else idle
        traffic = {each.name: idle if each.ready else initial for each in revision.replicas}
        withheld = (traffic.keys() & active.withheld) - shares.serving
        traffic |= dict.fromkeys(withheld, idle)
        traffic |= dict.fromkeys(traffic.keys() & shares.serving, TrafficState.SERVING)
        traffic |= {each.name: TrafficState.LEAVING for each in leaving}
        loses_its_last = any(each.ready for each in leaving) and not any(each.ready for each in members)
        is_still_routed = router.may_still_send_to(route, revision.hash)
        if loses_its_last and is_still_routed:
            size = max(size, revision.scale or 0)
        if revision is stable and not is_moving:
            # Pods for which there is no room stay pending, which is what wakes an autoscaler.
            size = replicas

        # The target's budget closes ahead of its first weight, which is written before it.
        weight = shares.weights.get(revision.hash, goal.weight if revision is active.target else 0)
        evictable = spec.disruption.max_unavailable
        if revision is drains.relieved and not is_still_routed:
            evictable = "100%"  # Its pending pods would use up a smaller budget.
        elif is_still_routed or _keeps_last_replica(observed, weight):
            evictable = all_but_one(spec, size)
        moving = {each.name: each.leader.moving for each in leaving if each.leader.moving}
        last, sign = drains.waiting.get(revision, (None, ""))
        # The workload must first have shed the others, or one of them would pass for the replacement.
        if last and size == 1 and revision in drains.replaced and (last.leader.moving or not leaving):
            size, moving = 2, {last.name: sign}
        if withholds := bool(withheld) and revision.hash in shares.weights:
            # The budget takes them for available once they are ready.
            evictable = max(count_of(evictable, size, math.ceil) - len(withheld), 0)
        revisions[revision.hash] = DesiredRevision(size, initial, traffic, evictable, moving, last, withholds)
    return DesiredState(revisions, shares.weights, route)


def within_ceiling(
    observed: RolloutInput, desired: DesiredState, target: RevisionState, deleted: Collection[str]
) -> DesiredState:
    """A workload replaces a deleted pod while that still terminates. At the ceiling it must shrink first."""
    wish = desired.revisions[target.hash]
    going = [
        each.name
        for each in target.replicas
        if each.name in deleted and wish.traffic[each.name] is not TrafficState.LEAVING
        # With no room the replacement takes no GPU, and must be there to wake an autoscaler.
        if any(has_room_elsewhere(observed, target, node) for node in each.nodes)
    ]
    total = sum(
        max(each.replicas, len(observed.revisions[name].replicas)) for name, each in desired.revisions.items()
    ) + sum(map(observed.draining, observed.revisions.values()))
    if not going or total + len(going) <= Limits.of(observed.spec).ceiling:
        return desired
    traffic = wish.traffic | dict.fromkeys(going, TrafficState.LEAVING)
    smaller = replace(wish, replicas=max(wish.replicas - len(going), 0), traffic=traffic)
    return replace(desired, revisions=desired.revisions | {target.hash: smaller})


def _keeps_last_replica(observed: RolloutInput, weight: int) -> bool:
    """Even with allowDowntime, a Gateway must not answer 503 for one share while other pods could serve."""
    shares_route = observed.router.is_weighted and weight < 100
    may_go = observed.spec.rollout.allow_downtime and not shares_route
    return weight > 0 and not (may_go or is_pinned(observed.spec))


def _starts_serving(
    revision: RevisionState, active: ActiveRevisions, shares: Split, goal: StepTarget, limits: Limits
) -> bool:
    """Whether its new replicas take traffic without waiting for the operator."""
    target_weight = shares.weights.get(active.target.hash, 0) if active.target else 0
    if revision is active.stable:
        return target_weight < 100
    if revision is active.target:
        return target_weight > 0 or (goal.weight > 0 and not shares.serving)
    return revision.hash in shares.weights or active.stand_ins(revision, limits) > 0
