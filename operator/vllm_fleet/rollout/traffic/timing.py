"""Timing against the Gateway: when a weight counts, and when a revision's last pod may go."""

from datetime import datetime, timedelta

from vllm_fleet.api.base import seconds
from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.status import RouteStatus
from vllm_fleet.rollout.input import RolloutInput

ACCEPTANCE_SECONDS = 30


def next_route(world: RolloutInput, weights: dict[str, int]) -> RouteStatus | None:
    if world.spec.traffic.gateway is None or not weights:
        return None
    before = world.status.route
    return (
        before if before and before.weights == weights else RouteStatus(weights=weights, changed_at=world.now)
    )


def is_in_force(world: RolloutInput) -> bool:
    """Whether the Gateway has accepted the weights that we last asked for."""
    if world.spec.traffic.gateway is None:
        return True
    asked = world.status.route
    return asked is not None and world.route.accepted and world.route.weights == asked.weights


def route_problem(world: RolloutInput) -> Finding | None:
    asked = world.status.route
    if world.spec.traffic.gateway is None or is_in_force(world):
        return None
    if world.route.problem or asked is None or world.now < _after(asked, ACCEPTANCE_SECONDS):
        return world.route.problem
    return Finding(
        code=Code.ROUTE_NOT_ACCEPTED,
        message="No Gateway controller has accepted the HTTPRoute.",
        fix="Check that the Gateway is programmed, and that its controller runs.",
    )


def may_still_send_to(world: RolloutInput, route: RouteStatus | None, revision: str) -> bool:
    """A Gateway answers 503 for a backend with no pods, so they stay until it has stopped using them."""
    if route is None or revision in route.weights:
        return False
    propagation, timeout = seconds(world.spec.drain.propagation), seconds(world.spec.drain.timeout)
    patience = propagation if world.route.accepted else propagation + timeout
    return revision in world.route.weights or world.now < _after(route, patience)


def route_timers(world: RolloutInput, route: RouteStatus | None) -> list[datetime]:
    propagation, timeout = seconds(world.spec.drain.propagation), seconds(world.spec.drain.timeout)
    waits = [propagation] if world.route.accepted else [ACCEPTANCE_SECONDS, propagation + timeout]
    return [_after(route, wait) for wait in waits] if route else []


def _after(route: RouteStatus, wait: float) -> datetime:
    return route.changed_at + timedelta(seconds=wait)
