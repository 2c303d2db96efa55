"""Writes a migration's decision down as status."""

from collections.abc import Iterator

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding, warning
from vllm_fleet.api.migration_status import (
    Member,
    MigrationPhase,
    MigrationStatus,
    MigrationSummary,
    PoolState,
    State,
)
from vllm_fleet.migration.deletions import still_deleted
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
    state: MigrationState, obstacle: Finding | None = None, *, may_finish: bool = True
) -> MigrationStatus:
    observed, before = state.observed, state.observed.migration.status
    generation, now = observed.migration.metadata.generation, observed.now
    members = [_with_commit(state, member) for member in state.members.values()]
    findings = before.findings if state.finished_at else list(_planning_findings(state, members))
    if state.finished_at and before.phase:
        phase, reason, message = before.phase, before.reason, before.message
    else:
        phase, reason, message = assess(state, obstacle, findings)
    is_over = phase in (MigrationPhase.COMPLETED, MigrationPhase.ROLLED_BACK)
    if is_over and not (may_finish or state.finished_at):
        phase, reason, message, is_over = MigrationPhase.PROGRESSING, "Planning", "Planning again.", False

    has_started = any(member.state.has_started for member in members)
    version = before.kubernetes_version or (observed.kubernetes_version if has_started else None)
    if not state.finished_at:
        findings += _version_change(version, observed.kubernetes_version, before)
    findings = [each for each in findings if each.code != Code.CORDON_REFUSED]
    stale = [named(member.key) for member in members if member.commit]
    claims = [
        ("Ready", phase is MigrationPhase.COMPLETED, reason, message),
        ("Progressing", phase is MigrationPhase.PROGRESSING, reason, ""),
        ("ManifestsCurrent", not stale, Code.COMMIT_NEEDED if stale else "Current", _stale(state, stale)),
    ]
    waves = sorted({member.wave for member in members})
    return MigrationStatus(
        observed_generation=generation,
        phase=phase,
        message=message,
        conditions=next_conditions(before.conditions, claims, generation, now),
        course=state.course,
        pause=state.pause,
        deployments=[concealed(member, state.snapshot) for member in members],
        deleted=still_deleted(state),
        old_pools=old_pools(
            observed.migration,
            members,
            state.course,
            state.snapshot,
            observed.node_work_done,
            observed.others,
        ),
        findings=[*filter(None, [observed.refused_node_work]), *findings][:MOST_FINDINGS],
        kubernetes_version=version,
        last_command=state.last_command,
        started_at=before.started_at or (now if has_started else None),
        finished_at=(state.finished_at or now) if is_over else None,
        summary=MigrationSummary(
            moved=f"{len(state.members_in(State.MOVED))}/{len(members)}",
            wave=f"{state.wave or waves[-1]}/{waves[-1]}" if waves else "",
        ),
    )


def events_of(before: MigrationStatus, status: MigrationStatus) -> list[tuple[str, str, bool]]:
    """What the change is worth: each Event's reason, its message, and whether it is a warning."""
    states = {member.key: member.state for member in before.deployments}
    found = [
        (
            f"Deployment{member.state}",
            f"{named(member.key)} is {member.state}. {member.message}".strip(),
            member.state in (State.ROLLED_BACK, State.REVERTED),
        )
        for member in status.deployments
        if member.state.has_started and states.get(member.key) != member.state
    ]
    found += [(each.code, str(each), True) for each in status.findings if each not in before.findings]
    pools = {pool.name: pool.state for pool in before.old_pools}
    found += [
        (f"Pool{pool.state}", f"{pool.name}: {pool.message}", False)
        for pool in status.old_pools
        if pool.state in (PoolState.FREE, PoolState.CORDONED) and pools.get(pool.name) != pool.state
    ]
    if (status.phase, status.reason) != (before.phase, before.reason):
        is_trouble = status.phase in (MigrationPhase.BLOCKED, MigrationPhase.ROLLED_BACK)
        found.append((status.reason, status.message, is_trouble))
    return found


def _with_commit(state: MigrationState, member: Member) -> Member:
    view = state.view_of(member)
    if member.order or member.key in state.snapshot.unreadable:
        return member
    if view is None or (member.state.has_started and has_moved_on(view.deployment, Change.of(member))):
        return changed(member, commit=None)
    return changed(member, commit=missing_commit(member, view.deployment, state.spec, state.course))


def _stale(state: MigrationState, names: list[str]) -> str:
    if not names:
        return ""
    command = f"`vllm-fleet plan {state.observed.migration.metadata.name}` prints what to commit."
    return f"The manifests of {some(names)} are out of date. {command}"


def _planning_findings(state: MigrationState, members: list[Member]) -> Iterator[Finding]:
    if members or not state.observed.items:  # A blocked one lists none, though it matches some.
        yield from unmatched(state.spec, state.snapshot, members)
    if unreadable := sorted(map(named, state.snapshot.unreadable)):
        yield warning(
            Code.UNREADABLE_DEPLOYMENT,
            f"The operator cannot read the spec of {some(unreadable)}, so it moves none of these.",
            "Each one's status says what to mend.",
        )
    warnings = (each for item in state.observed.items for each in item.assessment.warnings)
    yield from dict.fromkeys(each for each in warnings if each.code == Code.NO_WAY_BACK)


def _version_change(first: str | None, now: str | None, before: MigrationStatus) -> list[Finding]:
    code = Code.KUBERNETES_VERSION_CHANGED
    if now is None:
        return [each for each in before.findings if each.code == code]
    if first in (None, now):
        return []
    return [
        warning(
            code,
            f"Kubernetes has gone from {first} to {now} in mid-migration.",
            "Its node upgrades can replace drivers and evict pods: pause until they are over.",
        )
    ]
