"""Carries out a person's command to a migration, or says why not."""

from functools import partial

from vllm_fleet.api.commands import Action, Command
from vllm_fleet.api.migration_status import Course, Member, State
from vllm_fleet.migration.scheduling import move
from vllm_fleet.migration.state import MigrationState, overlap
from vllm_fleet.migration.tracking import changed, is_stalled
from vllm_fleet.rollout.commands import PAUSED_BY_COMMAND, CommandRefused, answer_command


def apply_command(state: MigrationState) -> bool:
    """Returns whether it carried one out."""
    annotations = state.observed.migration.metadata.annotations
    answer = answer_command(annotations, state.last_command, partial(_carry_out, state))
    state.last_command = answer or state.last_command
    return answer is not None and answer.accepted


def _carry_out(state: MigrationState, command: Command) -> str:
    # A manifest that was saved with a command in it must not steer its next incarnation.
    if command.revision != state.observed.migration.metadata.uid:
        raise CommandRefused("The command's revision must be this migration's metadata.uid.")
    if command.action not in _HANDLERS:
        raise CommandRefused(f"A migration takes only {', '.join(_HANDLERS)}.")
    return _HANDLERS[command.action](state)


def _require_unfinished(state: MigrationState) -> None:
    if state.finished_at:
        raise CommandRefused(
            f"The migration is {state.observed.migration.status.phase}. Use `undo` or `retry`."
        )


def _reopen(state: MigrationState) -> None:
    me, others = state.observed.migration, state.observed.others
    if state.finished_at and (rival := overlap(me, others, state.members, as_newcomer=True)):
        raise CommandRefused(rival.message)
    state.finished_at = state.pause = None


def _pause(state: MigrationState) -> str:
    _require_unfinished(state)
    state.pause = state.pause or PAUSED_BY_COMMAND
    return "Paused: no rollout starts, and those that move forward stay where they are."


def _promote(state: MigrationState) -> str:
    _require_unfinished(state)
    if state.spec.paused:
        raise CommandRefused("spec.paused is true; set it to false to go on.")
    if state.pause is None and state.course is not Course.ABORT:
        raise CommandRefused(
            "The migration is not paused. To move a rollout past a step, promote its deployment."
        )
    state.pause = None
    if state.course is Course.ABORT:
        state.course = Course.FORWARD
    return "Resumed."


def _abort(state: MigrationState) -> str:
    _require_unfinished(state)
    if state.course is Course.UNDO:
        raise CommandRefused("It is already going back. To stop that, use `pause`.")
    state.course, state.pause = Course.ABORT, None
    return f"Rolling back the {len(state.members_in(State.MOVING))} under way. Those that have moved stay."


def _undo(state: MigrationState) -> str:
    left = state.members_in(State.MOVING, State.MOVED, State.ROLLED_BACK, State.REVERTED)
    if state.finished_at and not left:
        raise CommandRefused("Nothing is left to undo.")
    _reopen(state)
    state.course = Course.UNDO
    for member in state.members_in(State.RETURNING):
        view = state.view_of(member)
        if view and is_stalled(member, view.deployment):
            state.put(changed(member, state=State.MOVED, order=None))
    return "Returning every deployment to the revision that it served before."


def _retry(state: MigrationState) -> str:
    again = state.members_in(State.ROLLED_BACK, State.REVERTED, State.RETURNED)
    if not (again or state.finished_at or state.course is Course.UNDO):
        raise CommandRefused("No deployment has been rolled back or reverted.")
    _reopen(state)
    state.course = Course.FORWARD
    for member in state.members_in(State.MOVED):
        state.put(changed(member, message=""))  # It may say why it could not go back.
    for member in again:
        if member.state is State.REVERTED and _still_serves_the_new(state, member):
            move(state, member)  # No plan would list it, and the order only ends its rollout to the old.
        else:
            state.put(changed(member, state=State.READY, message="", started_at=None, order=None))
    return f"Planning again, with {len(again)} back in line."


def _still_serves_the_new(state: MigrationState, member: Member) -> bool:
    view = state.view_of(member)
    return bool(view and view.stable and view.stable.hash == member.after.revision)


_HANDLERS = {
    Action.PAUSE: _pause,
    Action.PROMOTE: _promote,
    Action.ABORT: _abort,
    Action.UNDO: _undo,
    Action.RETRY: _retry,
}
