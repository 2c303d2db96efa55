"""What `status migration/NAME` reports. The keys are a contract with scripts."""

from typing import Literal

from vllm_fleet.api.base import Model, Timestamp
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.migration import CUDAMigration
from vllm_fleet.api.migration_status import Course, MigrationPhase, MigrationSummary, OldPool, Side, State
from vllm_fleet.cli.freshness import awaiting


class MemberEntry(Model):
    """A member without its patches, which can hold secrets."""

    namespace: str
    name: str
    wave: int
    state: State
    message: str
    failure: str | None
    before: Side
    after: Side
    commit: Literal["Patch", "Revert"] | None
    started_at: Timestamp | None
    finished_at: Timestamp | None
    returned_at: Timestamp | None


class MigrationReport(Model):
    name: str
    phase: MigrationPhase | None
    message: str
    awaiting: str | None
    """What the operator has yet to see, which makes the rest out of date."""
    course: Course
    spec_changes: str
    summary: MigrationSummary | None
    deployments: list[MemberEntry]
    old_pools: list[OldPool]
    findings: list[Finding]

    @property
    def has_ended(self) -> bool:
        return not self.awaiting and self.phase in (MigrationPhase.COMPLETED, MigrationPhase.ROLLED_BACK)

    @property
    def is_in_trouble(self) -> bool:
        return self.phase in (MigrationPhase.ROLLED_BACK, MigrationPhase.BLOCKED)


def migration_report(migration: CUDAMigration) -> MigrationReport:
    status = migration.status
    return MigrationReport(
        name=migration.metadata.name,
        phase=status.phase,
        message=status.message,
        awaiting=awaiting(migration),
        course=status.course,
        spec_changes=migration.spec.spec_changes,
        summary=status.summary,
        deployments=[MemberEntry.model_validate(each, from_attributes=True) for each in status.deployments],
        old_pools=status.old_pools,
        findings=status.findings,
    )
