"""Whose turn it is: within the wave, within maxConcurrent, and on GPUs that nobody else counts on."""

from typing import Literal

from vllm_fleet.api.migration_status import Course, Member, Order, State
from vllm_fleet.api.status import Phase
from vllm_fleet.manifests.metadata import fingerprint
from vllm_fleet.migration.estate import Subject
from vllm_fleet.migration.ledger import Ledger
from vllm_fleet.migration.orders import is_current, is_delivered
from vllm_fleet.migration.rules import Change, has_arrived, has_begun, is_reverted
from vllm_fleet.migration.situation import Run
from vllm_fleet.migration.tracking import changed, has_gone_ahead


def send_forward(run: Run) -> None:
    situation, wave = run.situation, run.wave
    due = [(item, run.members.get(item.subject.key)) for item in situation.items]
    ledger = _ledger(run)
    for item, member in due:
        if member is None or member.state is not State.READY:
            continue
        subject, spec, target = item.subject, item.assessment.spec, item.assessment.target
        if has_gone_ahead(member, subject):
            run.put(changed(member, state=State.MOVING, started_at=situation.now))
        elif member.wave != wave:
            continue
        elif reason := _own_delay(run, member, subject):
            run.put(changed(member, message=reason))
        elif ledger and spec and target and _has_a_slot(run):
            if ledger.shortfall(subject, spec, target):
                run.put(changed(member, message="Waiting for GPUs that other rollouts count on."))
                continue
            ledger.book(subject, spec, target)
            order = _order(run, "Move")
            run.put(
                changed(
                    member, state=State.MOVING, message="Starting.", order=order, started_at=situation.now
                )
            )


def send_back(run: Run) -> None:
    """Those under way go back at once, paused or not. In an undo, the last to have moved is next."""
    for member in run.those(State.MOVING):
        _return(run, member)
    if run.course is not Course.UNDO or run.is_paused:
        return
    ledger = _ledger(run)
    for member in reversed(run.those(State.MOVED, State.ROLLED_BACK, State.REVERTED)):
        subject = run.situation.estate.subjects[member.key]
        deployment, record = subject.deployment, subject.records.get(member.before.revision or "")
        if has_moved_on(member, subject):
            run.put(changed(member, message="Its spec has since moved on, so it is left as it is."))
        elif subject.stable is record or member.before.revision is None:
            _return(run, member)
        elif record is None:
            message = (
                f"The record of revision {member.before.revision} is gone. Put its old values back by hand."
            )
            run.put(changed(member, message=message))
        elif ledger and _has_a_slot(run):
            earlier = ledger.blueprint(subject, record)
            if obstacle := ledger.obstacle_to_return(subject, earlier):
                run.put(changed(member, message=f"It cannot go back yet. {obstacle}"))
            else:
                ledger.book(subject, deployment.spec, earlier)
                _return(run, member)


def has_moved_on(member: Member, subject: Subject) -> bool:
    """To an image or pools that are neither the migration's nor the old ones."""
    deployment = subject.deployment
    return not (
        has_begun(deployment, member.patch) or is_reverted(deployment, Change(member.patch, member.revert))
    )


def _return(run: Run, member: Member) -> None:
    cause = member.message if member.state is State.ROLLED_BACK else member.failure
    order = _order(run, "Return")
    run.put(changed(member, state=State.RETURNING, message="Going back.", order=order, failure=cause))


def _own_delay(run: Run, member: Member, subject: Subject) -> str | None:
    deployment = subject.deployment
    if run.spec.spec_changes == "External" and not has_arrived(deployment, member.patch):
        return "Waiting for its change to be committed and applied."
    if (subject.is_rolling and subject.stable) or not is_current(deployment) or _is_about_to_roll(subject):
        return "Waiting for its own rollout to end."
    return None


def _is_about_to_roll(subject: Subject) -> bool:
    status = subject.deployment.status
    return status.phase is Phase.PROGRESSING and status.reason in ("ReadingImage", "ReadingModel")


def _has_a_slot(run: Run) -> bool:
    return len(run.those(State.MOVING, State.RETURNING)) < run.spec.max_concurrent


def _ledger(run: Run) -> Ledger | None:
    """With every rollout's GPUs booked. None while one has its order and no revision yet."""
    situation = run.situation
    theirs = (
        m for other in situation.others if not other.status.finished_at for m in other.status.deployments
    )
    ledger = Ledger(situation.estate)
    ledger.book_rollouts()
    for member in (*run.members.values(), *theirs):
        subject = situation.estate.subjects.get(member.key)
        if subject is None or not member.state.is_under_way or member.key in situation.refused_orders:
            continue
        deployment = subject.deployment
        if not (is_delivered(member, deployment) and is_current(deployment)) or _is_about_to_roll(subject):
            return None
        awaited = deployment.status.target if member.state is State.MOVING else deployment.status.stable
        if not subject.is_rolling and awaited and (record := subject.records.get(awaited.revision)):
            ledger.book(subject, deployment.spec, ledger.blueprint(subject, record))
    return ledger


def _order(run: Run, action: Literal["Move", "Return"]) -> Order:
    metadata = run.situation.migration.metadata
    return Order(
        id=f"{metadata.name[:50]}-{fingerprint([metadata.uid, metadata.resource_version])}", action=action
    )
