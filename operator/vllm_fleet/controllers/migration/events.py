"""What a change in a migration's status is worth an Event."""

from vllm_fleet.api.migration_status import MigrationPhase, MigrationStatus, PoolState, State
from vllm_fleet.migration.snapshot import named


def news(before: MigrationStatus, status: MigrationStatus) -> list[tuple[str, str, bool]]:
    """Each as an Event's reason, its message, and whether it is a warning."""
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
