"""Carries out a person's command to a migration, or says why not."""

from vllm_fleet.api.commands import COMMAND_ANNOTATION, Acknowledgement, Action, read_command
from vllm_fleet.api.migration_status import Course, Member, State
from vllm_fleet.manifests.metadata import fingerprint
from vllm_fleet.migration.scheduling import move
from vllm_fleet.migration.state import MigrationState, overlap
from vllm_fleet.migration.tracking import changed, is_stalled
from vllm_fleet.rollout.commands import PAUSED_BY_COMMAND


class _Refused(Exception):
    pass


def obey(run: MigrationState) -> bool:
    """Returns whether it carried one out."""
    metadata = run.situation.migration.metadata
    try:
        command = read_command(metadata.annotations)
    except ValueError as error:
        stamp = fingerprint(metadata.annotations[COMMAND_ANNOTATION])
        run.last_command = Acknowledgement(id=stamp, accepted=False, message=str(error))
        return False
    if command is None or (run.last_command and run.last_command.id == command.id):
        return False
    try:
        # A manifest that was saved with a command in it must not steer its next incarnation.
        if command.revision != metadata.uid:
            raise _Refused("The command's revision must be this migration's metadata.uid.")
        if command.action not in _HANDLERS:
            raise _Refused(f"A migration takes only {', '.join(_HANDLERS)}.")
        accepted, message = True, _HANDLERS[command.action](run)
    except _Refused as refusal:
        accepted, message = False, str(refusal)
    run.last_command = Acknowledgement(id=command.id, accepted=accepted, message=message)
    return accepted


def _require_unfinished(run: MigrationState) -> None:
    if run.finished_at:
        raise _Refused(f"The migration is {run.situation.migration.status.phase}. Use `undo` or `retry`.")


def _reopen(run: MigrationState) -> None:
    me, others = run.situation.migration, run.situation.others
    if run.finished_at and (rival := overlap(me, others, run.members, as_newcomer=True)):
        raise _Refused(rival.message)
    run.finished_at = run.pause = None


def _pause(run: MigrationState) -> str:
    _require_unfinished(run)
    run.pause = run.pause or PAUSED_BY_COMMAND
    return "Paused: no rollout starts, and those that move forward stay where they are."


def _promote(run: MigrationState) -> str:
    _require_unfinished(run)
    if run.spec.paused:
        raise _Refused("spec.paused is true; set it to false to go on.")
    if run.pause is None and run.course is not Course.ABORT:
        raise _Refused("The migration is not paused. To move a rollout past a step, promote its deployment.")
    run.pause = None
    if run.course is Course.ABORT:
        run.course = Course.FORWARD
    return "Resumed."


def _abort(run: MigrationState) -> str:
    _require_unfinished(run)
    if run.course is Course.UNDO:
        raise _Refused("It is already going back. To stop that, use `pause`.")
    run.course, run.pause = Course.ABORT, None
    return f"Rolling back the {len(run.those(State.MOVING))} under way. Those that have moved stay."


def _undo(run: MigrationState) -> str:
    if run.finished_at and not run.those(State.MOVED, State.ROLLED_BACK, State.REVERTED):
        raise _Refused("Nothing is left to undo.")
    _reopen(run)
    run.course = Course.UNDO
    for member in run.those(State.RETURNING):
        subject = run.situation.snapshot.subjects.get(member.key)
        if subject and is_stalled(member, subject.deployment):
            run.put(changed(member, state=State.MOVED, order=None))
    return "Returning every deployment to the revision that it served before."


def _retry(run: MigrationState) -> str:
    again = run.those(State.ROLLED_BACK, State.REVERTED, State.RETURNED)
    if not (again or run.finished_at or run.course is Course.UNDO):
        raise _Refused("No deployment has been rolled back or reverted.")
    _reopen(run)
    run.course = Course.FORWARD
    for member in run.those(State.MOVED):
        run.put(changed(member, message=""))  # It may say why it could not go back.
    for member in again:
        if member.state is State.REVERTED and _still_serves_the_new(run, member):
            move(run, member)  # No plan would list it, and the order only ends its rollout to the old.
        else:
            run.put(changed(member, state=State.READY, message="", started_at=None, order=None))
    return f"Planning again, with {len(again)} back in line."


def _still_serves_the_new(run: MigrationState, member: Member) -> bool:
    subject = run.situation.snapshot.subjects.get(member.key)
    return bool(subject and subject.stable and subject.stable.hash == member.after.revision)


_HANDLERS = {
    Action.PAUSE: _pause,
    Action.PROMOTE: _promote,
    Action.ABORT: _abort,
    Action.UNDO: _undo,
    Action.RETRY: _retry,
}
