"""Writes a migration's decision down as status."""

from collections.abc import Iterator

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding, Severity
from vllm_fleet.api.migration_status import (
    Member,
    MigrationPhase,
    MigrationStatus,
    MigrationSummary,
    State,
)
from vllm_fleet.migration.health import assess
from vllm_fleet.migration.plan import unmatched
from vllm_fleet.migration.pool_decommission import old_pools
from vllm_fleet.migration.redaction import concealed
from vllm_fleet.migration.rules import Change, has_moved_on
from vllm_fleet.migration.snapshot import named
from vllm_fleet.migration.state import MigrationState
from vllm_fleet.migration.tracking import changed, missing_commit
from vllm_fleet.rollout.status import next_conditions
from vllm_fleet.util.text import some

MOST_FINDINGS = 20


def next_status(
    run: MigrationState, obstacle: Finding | None = None, *, may_finish: bool = True
) -> MigrationStatus:
    situation, before = run.situation, run.situation.migration.status
    generation, now = situation.migration.metadata.generation, situation.now
    members = [_with_commit(run, member) for member in run.members.values()]
    findings = before.findings if run.finished_at else list(_planning_findings(run, members))
    if run.finished_at and before.phase:
        phase, reason, message = before.phase, before.reason, before.message
    else:
        phase, reason, message = assess(run, obstacle, findings)
    is_over = phase in (MigrationPhase.COMPLETED, MigrationPhase.ROLLED_BACK)
    if is_over and not (may_finish or run.finished_at):
        phase, reason, message, is_over = MigrationPhase.PROGRESSING, "Planning", "Planning again.", False

    has_started = any(member.state.has_started for member in members)
    version = before.kubernetes_version or (situation.kubernetes_version if has_started else None)
    if not run.finished_at:
        findings += _version_change(version, situation.kubernetes_version, before)
    findings = [each for each in findings if each.code != Code.CORDON_REFUSED]
    stale = [named(member.key) for member in members if member.commit]
    claims = [
        ("Ready", phase is MigrationPhase.COMPLETED, reason, message),
        ("Progressing", phase is MigrationPhase.PROGRESSING, reason, ""),
        ("ManifestsCurrent", not stale, Code.COMMIT_NEEDED if stale else "Current", _stale(run, stale)),
    ]
    waves = sorted({member.wave for member in members})
    return MigrationStatus(
        observed_generation=generation,
        phase=phase,
        message=message,
        conditions=next_conditions(before.conditions, claims, generation, now),
        course=run.course,
        pause=run.pause,
        deployments=[concealed(member, situation.snapshot) for member in members],
        old_pools=old_pools(
            situation.migration, members, run.course, situation.snapshot, situation.node_work_done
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


def _with_commit(run: MigrationState, member: Member) -> Member:
    subject = run.situation.snapshot.subjects.get(member.key)
    if member.order or member.key in run.situation.snapshot.unreadable:
        return member
    if subject is None or (member.state.has_started and has_moved_on(subject.deployment, Change.of(member))):
        return changed(member, commit=None)
    return changed(member, commit=missing_commit(member, subject.deployment, run.spec, run.course))


def _stale(run: MigrationState, names: list[str]) -> str:
    if not names:
        return ""
    command = f"`vllm-fleet plan {run.situation.migration.metadata.name}` prints what to commit."
    return f"The manifests of {some(names)} are out of date. {command}"


def _planning_findings(run: MigrationState, members: list[Member]) -> Iterator[Finding]:
    if members or not run.situation.items:  # A blocked one lists none, though it matches some.
        yield from unmatched(run.spec, run.situation.snapshot, members)
    if unreadable := sorted(map(named, run.situation.snapshot.unreadable)):
        yield Finding(
            code=Code.UNREADABLE_DEPLOYMENT,
            severity=Severity.WARNING,
            message=f"The operator cannot read the spec of {some(unreadable)}, so it moves none of these.",
            fix="Each one's status says what to mend.",
        )
    warnings = (warning for item in run.situation.items for warning in item.assessment.warnings)
    yield from dict.fromkeys(warning for warning in warnings if warning.code == Code.NO_WAY_BACK)


def _version_change(first: str | None, now: str | None, before: MigrationStatus) -> list[Finding]:
    code = Code.KUBERNETES_VERSION_CHANGED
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
