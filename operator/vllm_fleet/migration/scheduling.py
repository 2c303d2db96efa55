"""Which deployments start next: within the wave and maxConcurrent, on GPUs that nobody else counts on."""

from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.migration_status import Course, Member, State
from vllm_fleet.api.status import Phase
from vllm_fleet.api.steering import is_current
from vllm_fleet.migration.cordons import closed_pools
from vllm_fleet.migration.orders import is_delivered, new_order
from vllm_fleet.migration.reservations import Reservations
from vllm_fleet.migration.rules import Change, has_moved_on
from vllm_fleet.migration.snapshot import DeploymentView
from vllm_fleet.migration.state import MigrationState
from vllm_fleet.migration.tracking import changed, holds_the_change, missing_commit
from vllm_fleet.rollout.blockers import READING

_GPUS_ARE_RESERVED = "Waiting for GPUs or quota that other rollouts count on."


def start_next(state: MigrationState) -> None:
    wave, reservations = state.wave, _reservations(state) if state.members_in(State.READY) else None
    for item in state.observed.items:
        view, spec, target = item.view, item.assessment.spec, item.assessment.target
        member = state.members.get(view.key)
        if member is None or member.state is not State.READY or member.wave != wave:
            continue
        if reason := _own_delay(state, member, view):
            state.put(changed(member, message=reason))
        elif reservations and spec and target and _has_a_slot(state):
            lack = reservations.shortfall(view, spec, target)
            if lack or reservations.is_contested(view, spec, target):
                state.put(changed(member, message=_GPUS_ARE_RESERVED))
            else:
                reservations.reserve(view, spec, target)
                move(state, member)


def move(state: MigrationState, member: Member) -> None:
    order, now = new_order(state.observed.migration, "Move"), state.observed.now
    state.put(changed(member, state=State.MOVING, message="Starting.", order=order, started_at=now))


def start_rollbacks(state: MigrationState) -> None:
    """Those under way go back at once, paused or not. In an undo, the last to have moved is next."""
    for member in state.members_in(State.MOVING):
        _return(state, member)
    if state.course is not Course.UNDO or state.is_paused:
        return
    reservations = _reservations(state)
    reopening = set() if state.observed.refused_node_work else closed_pools(state.snapshot.fleet)
    for member in reversed(state.members_in(State.MOVED, State.ROLLED_BACK, State.REVERTED)):
        view = state.view_of(member)
        revision = member.before.revision
        if view is None or (member.state is State.MOVED and member.key in state.observed.refused_orders):
            continue
        if reason := reason_to_stay(member, view.deployment):
            state.put(changed(member, message=reason))
        elif revision is None or view.stable is None or view.stable.hash == revision:
            _return(state, member)  # No pod has to start.
        elif revision not in view.records:
            message = f"The record of revision {revision} is gone. Put its old values back by hand."
            state.put(changed(member, message=message))
        elif reservations and _has_a_slot(state) and (earlier := reservations.recorded(view, revision)):
            if obstacle := reservations.obstacle_to_return(view, earlier):
                is_stuck = reopening.isdisjoint(member.before.pools)
                state.put(changed(member, message=f"It cannot go back yet. {obstacle}" if is_stuck else ""))
            elif reservations.is_contested(view, view.deployment.spec, earlier):
                state.put(changed(member, message=_GPUS_ARE_RESERVED))
            else:
                reservations.reserve(view, view.deployment.spec, earlier)
                _return(state, member)


def reason_to_stay(member: Member, deployment: VLLMDeployment) -> str | None:
    """Why an undo passes it over."""
    if deployment.spec.pin:
        return f"{deployment.spec.pin.owner} has since pinned it, so it is left as it is."
    if has_moved_on(deployment, Change.of(member)):
        return "Its spec has since moved on, so it is left as it is."
    return None


def _return(state: MigrationState, member: Member) -> None:
    cause = member.message if member.state is State.ROLLED_BACK else member.failure
    order = new_order(state.observed.migration, "Return")
    # Our write will wipe out the trace that a server-side apply of the patch has left.
    # `member.commit` may date from before its last order, so we look again.
    view = state.view_of(member)
    if view and member.state in (State.MOVING, State.MOVED) and not member.order:
        lacks = missing_commit(member, view.deployment, state.spec, state.course)
        member = changed(member, commit=lacks or "Revert")
    state.put(changed(member, state=State.RETURNING, message="Going back.", order=order, failure=cause))


def _own_delay(state: MigrationState, member: Member, view: DeploymentView) -> str | None:
    deployment = view.deployment
    if state.spec.spec_changes == "External" and not holds_the_change(deployment, member):
        return "Waiting for its change to be committed and applied."
    if (view.is_rolling and view.stable) or not is_current(deployment) or _is_about_to_roll(view):
        return "Waiting for its own rollout to end."
    return None


def _is_about_to_roll(view: DeploymentView) -> bool:
    status = view.deployment.status
    return status.phase is Phase.PROGRESSING and status.reason in READING


def _has_a_slot(state: MigrationState) -> bool:
    busy = [m for m in state.members_in(State.MOVING, State.RETURNING) if not _is_refused_at_rest(state, m)]
    return len(busy) < state.spec.max_concurrent


def _is_refused_at_rest(state: MigrationState, member: Member) -> bool:
    view = state.view_of(member)
    return member.key in state.observed.refused_orders and view is not None and not view.is_rolling


def _reservations(state: MigrationState) -> Reservations | None:
    """With every rollout's GPUs reserved. None while no slot is free, or an order has no revision yet."""
    if not _has_a_slot(state):
        return None
    observed = state.observed
    theirs = (
        m for other in observed.others if not other.status.finished_at for m in other.status.deployments
    )
    reservations = Reservations(state.snapshot)
    reservations.reserve_rollouts()
    for member in (*state.members.values(), *theirs):
        view = state.view_of(member)
        if view is None or not member.state.is_under_way or member.key in observed.refused_orders:
            continue
        deployment = view.deployment
        if not (is_delivered(member, deployment) and is_current(deployment)) or _is_about_to_roll(view):
            return None
        awaited = deployment.status.target
        if awaited and (target := reservations.recorded(view, awaited.revision)):
            reservations.reserve(view, deployment.spec, target)
    return reservations
