"""What the migrations want of one deployment's rollout."""

from collections.abc import Iterable

from vllm_fleet.api.migration import CUDAMigration
from vllm_fleet.api.migration_status import Course, State
from vllm_fleet.migration.orders import is_delivered
from vllm_fleet.migration.rules import change_for, has_begun
from vllm_fleet.migration.snapshot import DeploymentView
from vllm_fleet.rollout.input import Direction


def oldest_first(migrations: Iterable[CUDAMigration]) -> list[CUDAMigration]:
    return sorted(migrations, key=lambda each: (each.metadata.creation_timestamp, each.metadata.name))


def by_seniority(migrations: Iterable[CUDAMigration]) -> list[CUDAMigration]:
    """The unfinished ones. One that has listed its deployments keeps them, whatever the timestamps say."""
    unfinished = oldest_first(each for each in migrations if not each.status.finished_at)
    return sorted(unfinished, key=lambda each: not each.status.deployments)


def is_paused(migration: CUDAMigration) -> bool:
    return migration.spec.paused or migration.status.pause is not None


def direction_for(view: DeploymentView, migrations: Iterable[CUDAMigration]) -> Direction | None:
    """It goes by a migration's spec too, so that a commit right after its creation already waits."""
    uid = view.deployment.metadata.uid
    for migration in by_seniority(migrations):
        name, status = migration.metadata.name, migration.status
        member = next((each for each in status.deployments if each.uid == uid), None)
        has_its_order = member is not None and is_delivered(member, view.deployment)
        if member and member.state is State.RETURNING:
            return Direction(name, "Go" if has_its_order else "Pause")
        if member and member.state is State.MOVING and has_its_order:
            halts = is_paused(migration) or status.course is not Course.FORWARD
            return Direction(name, "Pause" if halts else "Go")
        if member and member.state.has_started and has_its_order:
            continue
        is_paced = migration.spec.spec_changes == "External" and not view.deployment.spec.pin
        change = change_for(migration.spec, view) if is_paced else None
        if change and has_begun(view.deployment, change.patch):
            return Direction(name, "Wait")
    return None
