"""The migration's state machine: from a Situation to its next status. Every write follows from that."""

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding, Severity
from vllm_fleet.api.migration_status import Course, Member, MigrationStatus, State
from vllm_fleet.manifests.revision import POD_FIELDS
from vllm_fleet.migration.commands import obey
from vllm_fleet.migration.orders import is_current, is_delivered
from vllm_fleet.migration.plan import Item
from vllm_fleet.migration.rules import has_begun
from vllm_fleet.migration.scheduling import send_back, send_forward
from vllm_fleet.migration.snapshot import DeploymentView, Key, named
from vllm_fleet.migration.state import MigrationInput, MigrationState, overlap, too_many
from vllm_fleet.migration.status import next_status
from vllm_fleet.migration.tracking import UNREADABLE, changed, followed, has_gone_ahead
from vllm_fleet.util.text import some

_REVERTED = "Reverted"


def decide(situation: MigrationInput) -> MigrationStatus:
    run = MigrationState(situation)
    if obey(run):
        # The command goes on record first, and the next plan takes it in.
        return next_status(run, may_finish=False)
    if run.finished_at:
        return next_status(run)
    if _forget_the_deleted(run):
        return next_status(run, may_finish=False)
    before = {key: member.state for key, member in run.members.items()}
    obstacle = _enrol(run)
    _follow(run)
    _react(run, fresh=[key for key, member in run.members.items() if before.get(key) is not member.state])
    if run.course is not Course.FORWARD:
        send_back(run)
    elif not (obstacle or run.is_paused):
        send_forward(run)
    return next_status(run, obstacle, may_finish=not _has_an_unseen_commit(run))


def _has_an_unseen_commit(run: MigrationState) -> bool:
    """A finished migration holds nothing, so the deployment must first have recorded its hold."""
    subjects = run.situation.snapshot.subjects
    readable = (member for member in run.members.values() if member.key in subjects)
    waiting = ((m, subjects[m.key].deployment) for m in readable if not m.state.has_started)
    return any(has_begun(deployment, m.patch) and not is_current(deployment) for m, deployment in waiting)


def _forget_the_deleted(run: MigrationState) -> bool:
    """Returns whether one has a successor of the same name, which this plan has passed over as started."""
    uids = {key: subject.deployment.metadata.uid for key, subject in run.situation.snapshot.subjects.items()}
    uids |= run.situation.snapshot.unreadable
    gone = [member for member in run.members.values() if uids.get(member.key) != member.uid]
    for member in gone:
        del run.members[member.key]
    return any(member.state.has_started and member.key in uids for member in gone)


def _enrol(run: MigrationState) -> Finding | None:
    """Those that have started keep their record. The others are what the plan makes of them now."""
    situation = run.situation
    known = (_noticing_a_start(run, member) for member in run.members.values())
    members = {m.key: m for m in known if m.state.has_started or m.key in situation.snapshot.unreadable}
    planned = {item.subject.key: item for item in situation.items if item.subject.key not in members}
    obstacle = overlap(situation.migration, situation.others, planned) or too_many(
        len(members) + len(planned)
    )
    for key, item in planned.items():
        # One that is blocked must not gain seniority by listing its deployments.
        if key in run.members or not obstacle:
            members[key] = _noticing_a_start(run, _replanned(run, item))
    run.members = dict(sorted(members.items(), key=lambda entry: (entry[1].wave, entry[0])))
    return obstacle


def _noticing_a_start(run: MigrationState, member: Member) -> Member:
    subject = run.situation.snapshot.subjects.get(member.key)
    if subject is None:
        return (
            changed(member, state=State.NEEDS_CHANGE, message=UNREADABLE)
            if member.state.is_waiting
            else member
        )
    if not member.state.has_started and has_gone_ahead(member, subject):
        return changed(member, state=State.MOVING, started_at=run.situation.now)
    return member


def _replanned(run: MigrationState, item: Item) -> Member:
    member, earlier = changed(item.member, message=item.member.message), run.members.get(item.subject.key)
    if earlier and has_begun(item.subject.deployment, earlier.patch):
        # The spec no longer shows the old values, and a revision records only those of the pod.
        old = {k: v for k, v in earlier.revert.items() if k in member.revert and k not in POD_FIELDS}
        member = changed(member, revert=member.revert | old)
    if member.state.is_waiting and (refusal := run.situation.refused_orders.get(member.key)):
        return changed(member, state=State.NEEDS_CHANGE, message=str(refusal))
    return member


def _follow(run: MigrationState) -> None:
    situation = run.situation
    for member in [each for each in run.members.values() if each.state.has_started]:
        subject, refusal = (
            situation.snapshot.subjects.get(member.key),
            situation.refused_orders.get(member.key),
        )
        if subject is None:
            run.put(changed(member, message=UNREADABLE) if member.state.is_under_way else member)
        elif refusal and not is_delivered(member, subject.deployment):
            run.put(_without_its_turn(changed(member, message=str(refusal)), subject))
        elif _is_pinned_before_its_order(member, subject):
            run.put(changed(member, state=State.PINNED, message="", order=None, started_at=None))
        else:
            run.put(followed(member, subject, situation.snapshot, situation.now))


def _is_pinned_before_its_order(member: Member, subject: DeploymentView) -> bool:
    is_due = member.state is State.MOVING and not is_delivered(member, subject.deployment)
    return is_due and subject.deployment.spec.pin is not None


def _without_its_turn(member: Member, subject: DeploymentView) -> Member:
    """A refused order that would start pods must book their GPUs anew. Any other is simply sent again."""
    if member.order and member.order.action == "Move":
        return changed(member, state=State.NEEDS_CHANGE, order=None, started_at=None)
    has_moved = subject.stable is not None and subject.stable.hash != member.before.revision
    return changed(member, state=State.MOVED, order=None) if has_moved else member


def _react(run: MigrationState, fresh: list[Key]) -> None:
    """To each failure and revert once, so that `promote` can get past it."""
    failed, reverted = (
        [named(key) for key in fresh if run.members[key].state is state]
        for state in (State.ROLLED_BACK, State.REVERTED)
    )
    if run.pause and run.pause.code == _REVERTED and not run.those(State.REVERTED):
        run.pause = None
    if run.course is not Course.FORWARD:
        return
    if failed and run.spec.on_failure == "RollBack":
        run.course, run.pause = Course.UNDO, None
    elif failed and run.spec.on_failure == "Pause":
        fix = "Go on without it with `promote`, try it again with `retry`, or take all back with `undo`."
        run.pause = _pause(Code.DEPLOYMENT_ROLLED_BACK, f"{some(failed)} was rolled back.", fix)
    elif reverted and not run.pause:
        message = f"Something else has reverted the spec of {some(reverted)}, most likely a GitOps tool."
        fix = "Commit the change, and it goes on. `promote` goes on without it; `retry` patches it again."
        run.pause = _pause(_REVERTED, message, fix)


def _pause(code: str, message: str, fix: str) -> Finding:
    return Finding(code=code, severity=Severity.WARNING, message=message, fix=fix)
