"""Writes a migration's decision down as status."""

from collections.abc import Iterator

from vllm_fleet.api.findings import Finding, Severity
from vllm_fleet.api.migration_status import (
    Course,
    Member,
    MigrationPhase,
    MigrationStatus,
    MigrationSummary,
    State,
)
from vllm_fleet.api.status import Phase
from vllm_fleet.migration.dispatch import reason_to_stay
from vllm_fleet.migration.estate import listed, named
from vllm_fleet.migration.plan import unmatched
from vllm_fleet.migration.retirement import old_pools
from vllm_fleet.migration.rules import Change, has_moved_on
from vllm_fleet.migration.situation import Run
from vllm_fleet.migration.tracking import changed, is_stalled, missing_commit
from vllm_fleet.rollout.report import next_conditions

MOST_FINDINGS = 20

# A phase, the code of its cause, and the cause in words.
_Health = tuple[MigrationPhase, str, str]


def next_status(run: Run, obstacle: Finding | None = None, *, may_finish: bool = True) -> MigrationStatus:
    situation, before = run.situation, run.situation.migration.status
    generation, now = situation.migration.metadata.generation, situation.now
    members = [_with_commit(run, member) for member in run.members.values()]
    findings = before.findings if run.finished_at else list(_planning_findings(run, members))
    if run.finished_at and before.phase:
        phase, reason, message = before.phase, before.reason, before.message
    else:
        phase, reason, message = _health(run, obstacle, findings)
    is_over = phase in (MigrationPhase.COMPLETED, MigrationPhase.ROLLED_BACK)
    if is_over and not (may_finish or run.finished_at):
        phase, reason, message, is_over = MigrationPhase.PROGRESSING, "Planning", "Planning again.", False

    has_started = any(member.state.has_started for member in members)
    version = before.kubernetes_version or (situation.kubernetes_version if has_started else None)
    if not run.finished_at:
        findings += _version_change(version, situation.kubernetes_version, before)
    findings = [each for each in findings if each.code != "CordonRefused"]
    stale = [named(member.key) for member in members if member.commit]
    claims = [
        ("Ready", phase is MigrationPhase.COMPLETED, reason, message),
        ("Progressing", phase is MigrationPhase.PROGRESSING, reason, ""),
        ("ManifestsCurrent", not stale, "CommitNeeded" if stale else "Current", _stale(run, stale)),
    ]
    waves = sorted({member.wave for member in members})
    return MigrationStatus(
        observed_generation=generation,
        phase=phase,
        message=message,
        conditions=next_conditions(before.conditions, claims, generation, now),
        course=run.course,
        pause=run.pause,
        deployments=members,
        old_pools=old_pools(
            situation.migration, members, run.course, situation.estate, situation.node_work_done
        ),
        findings=[*filter(None, [situation.refused_node_work]), *findings][:MOST_FINDINGS],
        kubernetes_version=version,
        last_command=run.last_command,
        started_at=before.started_at or (now if has_started else None),
        finished_at=(run.finished_at or now) if is_over else None,
        summary=MigrationSummary(
            moved=f"{len(run.those(State.MOVED))}/{len(members)}",
            wave=f"{run.wave or waves[-1]}/{waves[-1]}" if waves else "",
        ),
    )


def _health(run: Run, obstacle: Finding | None, findings: list[Finding]) -> _Health:
    if run.course is not Course.FORWARD:
        return _going_back(run)
    if not run.members:
        nothing = " ".join(map(str, findings[:3])) or "Every deployment that it selects is already there."
        return (
            MigrationPhase.BLOCKED,
            *((obstacle.code, str(obstacle)) if obstacle else ("NothingToMove", nothing)),
        )
    if paused := _paused(run):
        return paused
    if moving := run.those(State.MOVING):
        return _under_way(run, moving, f"Wave {run.wave}: moving")
    if returning := run.those(State.RETURNING):
        return _under_way(run, returning, "Returning")
    if obstacle:
        return MigrationPhase.BLOCKED, obstacle.code, str(obstacle)
    if run.wave is None:
        return MigrationPhase.COMPLETED, "Completed", _tally(run)
    waiting = [
        member for member in run.members.values() if member.state.is_waiting and member.wave == run.wave
    ]
    first = next((member for member in waiting if member.state is not State.READY), waiting[0])
    alike = listed([named(member.key) for member in waiting if member.state is first.state])
    if first.state is not State.READY:
        return MigrationPhase.BLOCKED, first.state, f"Wave {run.wave} waits for {alike}. {first.message}"
    return (
        MigrationPhase.PROGRESSING,
        "Waiting",
        f"Wave {run.wave} waits for {alike}. {first.message}".strip(),
    )


def _going_back(run: Run) -> _Health:
    if returning := run.those(State.RETURNING, State.MOVING):
        return _under_way(run, returning, "Returning")
    subjects = run.situation.estate.subjects
    if run.course is Course.ABORT:
        if moved := len(run.those(State.MOVED)):
            fix = (
                "Take those back with `undo`, go on with `promote`, or also repeat the aborted with `retry`."
            )
            return MigrationPhase.PAUSED, "Aborted", f"Aborted, with {moved} moved already. {fix}"
        return (
            MigrationPhase.ROLLED_BACK,
            "Aborted",
            "Aborted before any had moved. Start again with `retry`.",
        )
    started = run.those(State.MOVED, State.ROLLED_BACK, State.REVERTED)
    left = [m for m in started if m.key in subjects and not reason_to_stay(m, subjects[m.key].deployment)]
    if not left:
        failed = [named(member.key) for member in run.members.values() if member.failure]
        why = f" {listed(failed)} had failed." if failed else ""
        why += f" Left as they are: {listed([named(m.key) for m in started])}." if started else ""
        return (
            MigrationPhase.ROLLED_BACK,
            "Undone",
            f"{len(run.those(State.RETURNED))} are back as they were.{why}",
        )
    if paused := _paused(run):
        return paused
    if stuck := next((member for member in left if member.message and member.state is State.MOVED), None):
        return MigrationPhase.BLOCKED, "CannotReturn", f"{named(stuck.key)}: {stuck.message}"
    return MigrationPhase.PROGRESSING, "Returning", f"{len(left)} have yet to go back."


def _paused(run: Run) -> _Health | None:
    if run.pause:
        return MigrationPhase.PAUSED, run.pause.code, str(run.pause)
    return (MigrationPhase.PAUSED, "PausedInSpec", "spec.paused is true.") if run.spec.paused else None


def _under_way(run: Run, members: list[Member], doing: str) -> _Health:
    subjects = run.situation.estate.subjects
    deployments = {
        member.key: subjects[member.key].deployment for member in members if member.key in subjects
    }
    first = f"{named(members[0].key)}: {members[0].message}"
    refused = run.situation.refused_orders
    if all(m.key in refused or (m.key in deployments and is_stalled(m, deployments[m.key])) for m in members):
        return MigrationPhase.BLOCKED, "RolloutBlocked", first
    asks = (
        "PauseStep",
        "PausedByCommand",
        "PausedInSpec",
        "VerificationInconclusive",
        "AnalysisInconclusive",
    )
    if all(each.status.phase is Phase.PAUSED and each.status.reason in asks for each in deployments.values()):
        return MigrationPhase.PAUSED, "RolloutPaused", first
    names = listed([named(member.key) for member in members])
    return (
        MigrationPhase.PROGRESSING,
        "Moving" if run.course is Course.FORWARD else "Returning",
        f"{doing} {names}.",
    )


def _tally(run: Run) -> str:
    stayed = [f"{named(m.key)} ({m.state})" for m in run.members.values() if m.state is not State.MOVED]
    moved = f"{len(run.those(State.MOVED))} of {len(run.members)} have moved."
    return f"{moved} These serve as before: {listed(stayed)}." if stayed else moved


def _with_commit(run: Run, member: Member) -> Member:
    subject = run.situation.estate.subjects.get(member.key)
    if member.order:
        return member
    if subject is None or (member.state.has_started and has_moved_on(subject.deployment, Change.of(member))):
        return changed(member, commit=None)
    return changed(member, commit=missing_commit(member, subject.deployment, run.spec, run.course))


def _stale(run: Run, names: list[str]) -> str:
    if not names:
        return ""
    command = f"`vllm-fleet plan {run.situation.migration.metadata.name}` prints what to commit."
    return f"The manifests of {listed(names)} are out of date. {command}"


def _planning_findings(run: Run, members: list[Member]) -> Iterator[Finding]:
    yield from (
        unmatched(run.spec, run.situation.estate, members) if members or not run.situation.items else ()
    )
    warnings = (warning for item in run.situation.items for warning in item.assessment.warnings)
    yield from dict.fromkeys(warning for warning in warnings if warning.code == "NoWayBack")


def _version_change(first: str | None, now: str | None, before: MigrationStatus) -> list[Finding]:
    code = "KubernetesVersionChanged"
    if now is None:
        return [each for each in before.findings if each.code == code]
    if first in (None, now):
        return []
    return [
        Finding(
            code=code,
            severity=Severity.WARNING,
            message=f"Kubernetes has gone from {first} to {now} in mid-migration.",
            fix="Its node upgrades can replace drivers and evict pods: pause until they are over.",
        )
    ]
