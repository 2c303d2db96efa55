"""A migration's phase, and the sentence that explains it."""

from collections.abc import Sequence
from typing import NamedTuple

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.migration_status import Course, Member, MigrationPhase, State
from vllm_fleet.api.status import Phase
from vllm_fleet.migration.scheduling import reason_to_stay
from vllm_fleet.migration.snapshot import named
from vllm_fleet.migration.state import MigrationState
from vllm_fleet.migration.tracking import UNREADABLE, is_stalled
from vllm_fleet.util.text import some

# A paused deployment's reasons that are its own, and no migration's.
_OWN_PAUSES = (
    Code.PAUSE_STEP,
    Code.PAUSED_BY_COMMAND,
    Code.PAUSED_IN_SPEC,
    Code.NO_REPLICAS,
    Code.VERIFICATION_FAILED,
    Code.VERIFICATION_INCONCLUSIVE,
    Code.SHADOW_INCONCLUSIVE,
    Code.ANALYSIS_INCONCLUSIVE,
    Code.CHECK_ERROR,
    Code.CLIENTS_UNAUTHORIZED,
    Code.PROGRESS_DEADLINE_EXCEEDED,
)


class MigrationHealth(NamedTuple):
    phase: MigrationPhase
    reason: str
    message: str

    @classmethod
    def because(cls, phase: MigrationPhase, cause: Finding) -> "MigrationHealth":
        return cls(phase, cause.code, str(cause))


def assess(state: MigrationState, obstacle: Finding | None, findings: Sequence[Finding]) -> MigrationHealth:
    blocked = MigrationHealth.because(MigrationPhase.BLOCKED, obstacle) if obstacle else None
    if state.course is not Course.FORWARD:
        return _under_way(state) or (_aborted(state) if state.course is Course.ABORT else _undoing(state))
    if not state.members:
        why = " ".join(map(str, findings[:3])) or "Every deployment that it selects is already there."
        return blocked or MigrationHealth(MigrationPhase.BLOCKED, Code.NOTHING_TO_MOVE, why)
    return _paused(state) or _under_way(state) or blocked or _waiting(state) or _completed(state)


def _paused(state: MigrationState) -> MigrationHealth | None:
    if state.pause:
        return MigrationHealth.because(MigrationPhase.PAUSED, state.pause)
    if state.spec.paused:
        return MigrationHealth(MigrationPhase.PAUSED, Code.PAUSED_IN_SPEC, "spec.paused is true.")
    return None


def _under_way(state: MigrationState) -> MigrationHealth | None:
    moving = state.members_in(State.MOVING) if state.course is Course.FORWARD else []
    members = moving or state.members_in(State.RETURNING, State.MOVING)
    if not members:
        return None
    first = f"{named(members[0].key)}: {members[0].message}"
    if all(_is_stuck(state, member) for member in members):
        return MigrationHealth(MigrationPhase.BLOCKED, Code.ROLLOUT_BLOCKED, first)
    if all(_pauses_itself(state, member) for member in members):
        return MigrationHealth(MigrationPhase.PAUSED, Code.ROLLOUT_PAUSED, first)
    if moving:
        return MigrationHealth(
            MigrationPhase.PROGRESSING, Code.MOVING, f"Wave {state.wave}: moving {_names(members)}."
        )
    return MigrationHealth(MigrationPhase.PROGRESSING, Code.RETURNING, f"Returning {_names(members)}.")


def _is_stuck(state: MigrationState, member: Member) -> bool:
    view = state.view_of(member)
    if view is None:
        return member.key in state.snapshot.unreadable
    if member.order:
        return member.key in state.observed.refused_orders
    return is_stalled(member, view.deployment)


def _pauses_itself(state: MigrationState, member: Member) -> bool:
    view = state.view_of(member)
    status = view.deployment.status if view and not member.order else None
    return status is not None and status.phase is Phase.PAUSED and status.reason in _OWN_PAUSES


def _waiting(state: MigrationState) -> MigrationHealth | None:
    wave = state.wave
    waiting = [member for member in state.members.values() if member.state.is_waiting and member.wave == wave]
    if not waiting:
        return None
    first = next((member for member in waiting if member.state is not State.READY), waiting[0])
    alike = [member for member in waiting if member.state is first.state]
    is_shared = not first.message or all(member.message == first.message for member in alike)
    cause = first.message if is_shared else f"{named(first.key)}: {first.message}"
    message = f"Wave {wave} waits for {_names(alike)}. {cause}".strip()
    if first.state is State.READY:
        return MigrationHealth(MigrationPhase.PROGRESSING, Code.WAITING, message)
    return MigrationHealth(MigrationPhase.BLOCKED, first.state.value, message)


def _completed(state: MigrationState) -> MigrationHealth:
    stayed = [f"{named(m.key)} ({m.state})" for m in state.members.values() if m.state is not State.MOVED]
    message = f"{len(state.members_in(State.MOVED))} of {len(state.members)} have moved."
    message += f" These serve as before: {some(stayed)}." if stayed else ""
    return MigrationHealth(MigrationPhase.COMPLETED, Code.COMPLETED, message)


def _aborted(state: MigrationState) -> MigrationHealth:
    if moved := len(state.members_in(State.MOVED)):
        fix = "Take those back with `undo`, go on with `promote`, or also repeat the aborted with `retry`."
        return MigrationHealth(
            MigrationPhase.PAUSED, Code.ABORTED, f"Aborted, with {moved} moved already. {fix}"
        )
    message = "Aborted before any had moved. Start again with `retry`."
    return MigrationHealth(MigrationPhase.ROLLED_BACK, Code.ABORTED, message)


def _undoing(state: MigrationState) -> MigrationHealth:
    views, started = (
        state.snapshot.deployments,
        state.members_in(State.MOVED, State.ROLLED_BACK, State.REVERTED),
    )
    left = [m for m in started if m.key in views and not reason_to_stay(m, views[m.key].deployment)]
    unread = [member for member in started if member.key in state.snapshot.unreadable]
    if not (left or unread):
        failed = [member for member in state.members.values() if member.failure]
        message = f"{len(state.members_in(State.RETURNED))} are back as they were."
        message += f" {_names(failed)} had failed." if failed else ""
        message += f" Left as they are: {_names(started)}." if started else ""
        return MigrationHealth(MigrationPhase.ROLLED_BACK, Code.UNDONE, message)
    if paused := _paused(state):
        return paused
    if not left:
        return MigrationHealth(MigrationPhase.BLOCKED, Code.CANNOT_RETURN, f"{_names(unread)}: {UNREADABLE}")
    if stuck := next((member for member in left if member.message and member.state is State.MOVED), None):
        return MigrationHealth(
            MigrationPhase.BLOCKED, Code.CANNOT_RETURN, f"{named(stuck.key)}: {stuck.message}"
        )
    return MigrationHealth(MigrationPhase.PROGRESSING, Code.RETURNING, f"{len(left)} have yet to go back.")


def _names(members: Sequence[Member]) -> str:
    return some([named(member.key) for member in members])
