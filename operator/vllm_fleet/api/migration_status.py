"""A CUDAMigration's status."""

from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import Field

from vllm_fleet.api.base import Model, Timestamp
from vllm_fleet.api.checks import Check
from vllm_fleet.api.commands import Acknowledgement
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.names import GROUP
from vllm_fleet.api.status import Condition

# On a VLLMDeployment: the id of the last order that a migration has delivered to it.
ORDER_ANNOTATION = f"{GROUP}/migration-order"


class MigrationPhase(StrEnum):
    BLOCKED = "Blocked"
    PROGRESSING = "Progressing"
    PAUSED = "Paused"
    COMPLETED = "Completed"
    ROLLED_BACK = "RolledBack"


class Course(StrEnum):
    FORWARD = "Forward"
    ABORT = "Abort"
    UNDO = "Undo"


class State(StrEnum):
    """A plan gives the first six."""

    READY = "Ready"
    NEEDS_POOL = "NeedsPool"
    NEEDS_GPUS = "NeedsGPUs"
    NEEDS_CHANGE = "NeedsChange"
    PINNED = "Pinned"
    IMPOSSIBLE = "Impossible"
    MOVING = "Moving"
    MOVED = "Moved"
    ROLLED_BACK = "RolledBack"
    REVERTED = "Reverted"
    RETURNING = "Returning"
    RETURNED = "Returned"

    @property
    def is_waiting(self) -> bool:
        return self in (State.READY, State.NEEDS_POOL, State.NEEDS_GPUS, State.NEEDS_CHANGE)

    @property
    def is_skipped(self) -> bool:
        return self in (State.PINNED, State.IMPOSSIBLE)

    @property
    def has_started(self) -> bool:
        return not (self.is_waiting or self.is_skipped)

    @property
    def is_under_way(self) -> bool:
        return self in (State.MOVING, State.RETURNING)


class MemberRevision(Model):
    image: str
    """The image as the spec names it."""
    revision: str | None = None
    """The revision's hash, once there is one."""
    digest: str | None = None
    """What the image is pinned to."""
    cuda: str | None = None
    """The CUDA version that it was built with."""
    pools: list[str] = Field(default=[])
    """Where its pods are, were or can be."""
    drivers: list[str] = Field(default=[])
    """The drivers there."""


class Order(Model):
    id: str
    """The deployment's annotation vllmfleet.io/migration-order holds it once it is delivered."""
    action: Literal["Move", "Return"]
    """Move or Return."""


class Edits(Model):
    remove_env: list[str] = Field(default=[])
    """The names of variables to take out of env."""
    set_env: dict[str, str] = Field(default={})
    """Variables to set in env, by name. One that is there keeps its place."""
    remove_args: list[Annotated[str, Field(pattern=r"^--?[A-Za-z][-_A-Za-z0-9]*$")]] = Field(default=[])
    """Flags to take out of engine.extraArgs with their values, such as --swap-space."""
    add_args: list[str] = Field(default=[])
    """Flags and values to append to engine.extraArgs. They replace earlier uses of those flags."""


class Member(Model):
    namespace: str
    """The VLLMDeployment's namespace."""
    name: str
    """Its name."""
    uid: str = ""
    """Its UID."""
    wave: int = 1
    """Its wave, from 1."""
    state: State
    """Ready, NeedsPool, NeedsGPUs, NeedsChange, Pinned or Impossible; then Moving, Moved or RolledBack;
    Reverted if something else took the change back; Returning and Returned after `abort` or `undo`."""
    message: str = ""
    """Why, and the next action."""
    before: MemberRevision
    """What served, and what a rollback returns to."""
    after: MemberRevision
    """What it moves to."""
    patch: dict[str, Any] = Field(default={})
    """The merge patch that moves its spec."""
    edits: Edits | None = None
    """What its override changes in env and engine.extraArgs, after the patch."""
    revert: dict[str, Any] = Field(default={})
    """The merge patch that restores the old values."""
    withheld: list[str] = Field(default=[])
    """Fields left out of revert because they may hold a secret. The revision in before has their values."""
    commit: Literal["Patch", "Revert"] | None = None
    """Which of the two its manifest still lacks, as far as the cluster shows."""
    order: Order | None = None
    """A write that has been decided and not yet seen."""
    failure: str | None = None
    """Why it had been rolled back, once `undo` has given it another state."""
    checks: list[Check] = Field(default=[])
    """Its rollout's figures, old beside new."""
    started_at: Timestamp | None = None
    """When its turn came."""
    finished_at: Timestamp | None = None
    """When it was promoted or rolled back."""
    returned_at: Timestamp | None = None
    """When the old revision served again after `abort` or `undo`."""

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.name


class PoolState(StrEnum):
    IN_USE = "InUse"
    FREE = "Free"
    CORDONING = "Cordoning"
    CORDONED = "Cordoned"
    REOPENING = "Reopening"
    GONE = "Gone"


class OldPool(Model):
    name: str
    """The pool's name."""
    state: PoolState
    """InUse, Free, Cordoning, Cordoned, Reopening or Gone."""
    message: str = ""
    """What still runs there, or that it can go."""


class MigrationSummary(Model):
    moved: str
    """Moved deployments over all."""
    wave: str
    """The current wave over all."""


class MigrationStatus(Model):
    observed_generation: int = 0
    """The generation of the spec that this describes."""
    phase: MigrationPhase | None = None
    """Blocked, Progressing, Paused, Completed or RolledBack."""
    message: str = ""
    """The phase's cause, and the next action."""
    conditions: list[Condition] = Field(
        default=[],
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]},
    )
    """Ready is true when the phase is Completed, and Progressing when it is Progressing."""
    course: Course = Course.FORWARD
    """Forward, or rolling back after Abort or Undo."""
    pause: Finding | None = None
    """Why it waits for `vllm-fleet promote`."""
    deployments: list[Member] = Field(default=[])
    """Every deployment that it concerns, in the order in which they move."""
    deleted: list[Member] = Field(default=[])
    """Those that were deleted after they had started. One that is restored returns to deployments."""
    old_pools: list[OldPool] = Field(default=[])
    """The pools that it leaves."""
    findings: list[Finding] = Field(default=[])
    """Warnings, such as a pattern that matches nothing."""
    kubernetes_version: str | None = None
    """The cluster's, when the first deployment started."""
    last_command: Acknowledgement | None = None
    """The answer to the annotation vllmfleet.io/command."""
    started_at: Timestamp | None = None
    """When the first deployment started."""
    finished_at: Timestamp | None = None
    """When it was Completed or RolledBack. From then on it follows no deployment."""
    summary: MigrationSummary | None = None
    """The columns of kubectl get."""

    @property
    def reason(self) -> str:
        return next((condition.reason for condition in self.conditions if condition.type == "Ready"), "")
