"""Whose turn it is: within the wave, within maxConcurrent, and on GPUs that nobody else counts on."""

from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.migration_status import Course, Member, State
from vllm_fleet.api.status import Phase
from vllm_fleet.migration.orders import is_current, is_delivered, new_order
from vllm_fleet.migration.reservations import Reservations
from vllm_fleet.migration.rules import Change, has_moved_on
from vllm_fleet.migration.snapshot import DeploymentView
from vllm_fleet.migration.state import MigrationState
from vllm_fleet.migration.tracking import changed, holds_the_change
from vllm_fleet.rollout.blockers import READING

_GPUS_ARE_BOOKED = "Waiting for GPUs that other rollouts count on."


def send_forward(run: MigrationState) -> None:
    wave, reservations = run.wave, _reservations(run) if run.those(State.READY) else None
    for item in run.situation.items:
        subject, spec, target = item.subject, item.assessment.spec, item.assessment.target
        member = run.members.get(subject.key)
        if member is None or member.state is not State.READY or member.wave != wave:
            continue
        if reason := _own_delay(run, member, subject):
            run.put(changed(member, message=reason))
        elif reservations and spec and target and _has_a_slot(run):
            if reservations.shortfall(subject, spec, target) or reservations.is_contested(
                subject, spec, target
            ):
                run.put(changed(member, message=_GPUS_ARE_BOOKED))
            else:
                reservations.book(subject, spec, target)
                move(run, member)


def move(run: MigrationState, member: Member) -> None:
    order, now = new_order(run.situation.migration, "Move"), run.situation.now
    run.put(changed(member, state=State.MOVING, message="Starting.", order=order, started_at=now))


def send_back(run: MigrationState) -> None:
    """Those under way go back at once, paused or not. In an undo, the last to have moved is next."""
    for member in run.those(State.MOVING):
        _return(run, member)
    if run.course is not Course.UNDO or run.is_paused:
        return
    reservations = _reservations(run)
    for member in reversed(run.those(State.MOVED, State.ROLLED_BACK, State.REVERTED)):
        subject = run.situation.snapshot.subjects.get(member.key)
        revision = member.before.revision
        if subject is None or (member.state is State.MOVED and member.key in run.situation.refused_orders):
            continue
        if reason := reason_to_stay(member, subject.deployment):
            run.put(changed(member, message=reason))
        elif revision is None or subject.stable is None or subject.stable.hash == revision:
            _return(run, member)  # No pod has to start.
        elif revision not in subject.records:
            message = f"The record of revision {revision} is gone. Put its old values back by hand."
            run.put(changed(member, message=message))
        elif reservations and _has_a_slot(run) and (earlier := reservations.recorded(subject, revision)):
            if obstacle := reservations.obstacle_to_return(subject, earlier):
                run.put(changed(member, message=f"It cannot go back yet. {obstacle}"))
            elif reservations.is_contested(subject, subject.deployment.spec, earlier):
                run.put(changed(member, message=_GPUS_ARE_BOOKED))
            else:
                reservations.book(subject, subject.deployment.spec, earlier)
                _return(run, member)


def reason_to_stay(member: Member, deployment: VLLMDeployment) -> str | None:
    """Why an undo passes it over."""
    if deployment.spec.pin:
        return f"{deployment.spec.pin.owner} has since pinned it, so it is left as it is."
    if has_moved_on(deployment, Change.of(member)):
        return "Its spec has since moved on, so it is left as it is."
    return None


def _return(run: MigrationState, member: Member) -> None:
    cause = member.message if member.state is State.ROLLED_BACK else member.failure
    order = new_order(run.situation.migration, "Return")
    # Our write will wipe out the trace that a server-side apply of the patch has left.
    if member.state in (State.MOVING, State.MOVED) and not (member.commit or member.order):
        member = changed(member, commit="Revert")
    run.put(changed(member, state=State.RETURNING, message="Going back.", order=order, failure=cause))


def _own_delay(run: MigrationState, member: Member, subject: DeploymentView) -> str | None:
    deployment = subject.deployment
    if run.spec.spec_changes == "External" and not holds_the_change(deployment, member):
        return "Waiting for its change to be committed and applied."
    if (subject.is_rolling and subject.stable) or not is_current(deployment) or _is_about_to_roll(subject):
        return "Waiting for its own rollout to end."
    return None


def _is_about_to_roll(subject: DeploymentView) -> bool:
    status = subject.deployment.status
    return status.phase is Phase.PROGRESSING and status.reason in READING


def _has_a_slot(run: MigrationState) -> bool:
    busy = [m for m in run.those(State.MOVING, State.RETURNING) if not _is_refused_at_rest(run, m)]
    return len(busy) < run.spec.max_concurrent


def _is_refused_at_rest(run: MigrationState, member: Member) -> bool:
    subject = run.situation.snapshot.subjects.get(member.key)
    return member.key in run.situation.refused_orders and subject is not None and not subject.is_rolling


def _reservations(run: MigrationState) -> Reservations | None:
    """With every rollout's GPUs booked. None while no slot is free, or an order has no revision yet."""
    if not _has_a_slot(run):
        return None
    situation = run.situation
    theirs = (
        m for other in situation.others if not other.status.finished_at for m in other.status.deployments
    )
    reservations = Reservations(situation.snapshot)
    reservations.book_rollouts()
    for member in (*run.members.values(), *theirs):
        subject = situation.snapshot.subjects.get(member.key)
        if subject is None or not member.state.is_under_way or member.key in situation.refused_orders:
            continue
        deployment = subject.deployment
        if not (is_delivered(member, deployment) and is_current(deployment)) or _is_about_to_roll(subject):
            return None
        awaited = deployment.status.target
        if awaited and (target := reservations.recorded(subject, awaited.revision)):
            reservations.book(subject, deployment.spec, target)
    return reservations
