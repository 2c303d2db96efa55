"""A migration's phase, and the sentence that explains it."""

from collections.abc import Sequence
from typing import NamedTuple

from vllm_fleet.api.findings import Finding
from vllm_fleet.api.migration_status import Course, Member, MigrationPhase, State
from vllm_fleet.api.status import Phase
from vllm_fleet.migration.dispatch import reason_to_stay
from vllm_fleet.migration.estate import listed, named
from vllm_fleet.migration.situation import Run
from vllm_fleet.migration.tracking import UNREADABLE, is_stalled

# A paused deployment's reasons that are its own, and no migration's.
_OWN_PAUSES = (
    "PauseStep",
    "PausedByCommand",
    "PausedInSpec",
    "NoReplicas",
    "VerificationInconclusive",
    "ShadowInconclusive",
    "AnalysisInconclusive",
    "ClientsUnauthorized",
)


class Health(NamedTuple):
    phase: MigrationPhase
    reason: str
    message: str

    @classmethod
    def because(cls, phase: MigrationPhase, cause: Finding) -> "Health":
        return cls(phase, cause.code, str(cause))


def assess(run: Run, obstacle: Finding | None, findings: Sequence[Finding]) -> Health:
    blocked = Health.because(MigrationPhase.BLOCKED, obstacle) if obstacle else None
    if run.course is not Course.FORWARD:
        return _under_way(run) or (_aborted(run) if run.course is Course.ABORT else _undoing(run))
    if not run.members:
        why = " ".join(map(str, findings[:3])) or "Every deployment that it selects is already there."
        return blocked or Health(MigrationPhase.BLOCKED, "NothingToMove", why)
    return _paused(run) or _under_way(run) or blocked or _waiting(run) or _completed(run)


def _paused(run: Run) -> Health | None:
    if run.pause:
        return Health.because(MigrationPhase.PAUSED, run.pause)
    return Health(MigrationPhase.PAUSED, "PausedInSpec", "spec.paused is true.") if run.spec.paused else None


def _under_way(run: Run) -> Health | None:
    moving = run.those(State.MOVING) if run.course is Course.FORWARD else []
    members = moving or run.those(State.RETURNING, State.MOVING)
    if not members:
        return None
    first = f"{named(members[0].key)}: {members[0].message}"
    if all(_is_stuck(run, member) for member in members):
        return Health(MigrationPhase.BLOCKED, "RolloutBlocked", first)
    if all(_pauses_itself(run, member) for member in members):
        return Health(MigrationPhase.PAUSED, "RolloutPaused", first)
    if moving:
        return Health(MigrationPhase.PROGRESSING, "Moving", f"Wave {run.wave}: moving {_names(members)}.")
    return Health(MigrationPhase.PROGRESSING, "Returning", f"Returning {_names(members)}.")


def _is_stuck(run: Run, member: Member) -> bool:
    subject = run.situation.estate.subjects.get(member.key)
    if subject is None:
        return member.key in run.situation.estate.unreadable
    if member.order:
        return member.key in run.situation.refused_orders
    return is_stalled(member, subject.deployment)


def _pauses_itself(run: Run, member: Member) -> bool:
    subject = run.situation.estate.subjects.get(member.key)
    status = subject.deployment.status if subject and not member.order else None
    return status is not None and status.phase is Phase.PAUSED and status.reason in _OWN_PAUSES


def _waiting(run: Run) -> Health | None:
    wave = run.wave
    waiting = [member for member in run.members.values() if member.state.is_waiting and member.wave == wave]
    if not waiting:
        return None
    first = next((member for member in waiting if member.state is not State.READY), waiting[0])
    alike = [member for member in waiting if member.state is first.state]
    is_shared = not first.message or all(member.message == first.message for member in alike)
    cause = first.message if is_shared else f"{named(first.key)}: {first.message}"
    message = f"Wave {wave} waits for {_names(alike)}. {cause}".strip()
    if first.state is State.READY:
        return Health(MigrationPhase.PROGRESSING, "Waiting", message)
    return Health(MigrationPhase.BLOCKED, first.state.value, message)


def _completed(run: Run) -> Health:
    stayed = [f"{named(m.key)} ({m.state})" for m in run.members.values() if m.state is not State.MOVED]
    message = f"{len(run.those(State.MOVED))} of {len(run.members)} have moved."
    message += f" These serve as before: {listed(stayed)}." if stayed else ""
    return Health(MigrationPhase.COMPLETED, "Completed", message)


def _aborted(run: Run) -> Health:
    if moved := len(run.those(State.MOVED)):
        fix = "Take those back with `undo`, go on with `promote`, or also repeat the aborted with `retry`."
        return Health(MigrationPhase.PAUSED, "Aborted", f"Aborted, with {moved} moved already. {fix}")
    message = "Aborted before any had moved. Start again with `retry`."
    return Health(MigrationPhase.ROLLED_BACK, "Aborted", message)


def _undoing(run: Run) -> Health:
    subjects, started = (
        run.situation.estate.subjects,
        run.those(State.MOVED, State.ROLLED_BACK, State.REVERTED),
    )
    left = [m for m in started if m.key in subjects and not reason_to_stay(m, subjects[m.key].deployment)]
    unread = [member for member in started if member.key in run.situation.estate.unreadable]
    if not (left or unread):
        failed = [member for member in run.members.values() if member.failure]
        message = f"{len(run.those(State.RETURNED))} are back as they were."
        message += f" {_names(failed)} had failed." if failed else ""
        message += f" Left as they are: {_names(started)}." if started else ""
        return Health(MigrationPhase.ROLLED_BACK, "Undone", message)
    if paused := _paused(run):
        return paused
    if not left:
        return Health(MigrationPhase.BLOCKED, "CannotReturn", f"{_names(unread)}: {UNREADABLE}")
    if stuck := next((member for member in left if member.message and member.state is State.MOVED), None):
        return Health(MigrationPhase.BLOCKED, "CannotReturn", f"{named(stuck.key)}: {stuck.message}")
    return Health(MigrationPhase.PROGRESSING, "Returning", f"{len(left)} have yet to go back.")


def _names(members: Sequence[Member]) -> str:
    return listed([named(member.key) for member in members])
