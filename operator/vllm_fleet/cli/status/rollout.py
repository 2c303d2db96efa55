"""What `status` reports of a VLLMDeployment. The keys are a contract with scripts."""

from collections.abc import Sequence
from enum import StrEnum

from vllm_fleet.api.base import Model
from vllm_fleet.api.checks import Check
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.status import Hold, Phase, RevisionStatus, RolloutStatus, Summary
from vllm_fleet.api.steering import awaiting

_FINAL_MOVE = "finish"


class ReplicaEntry(Model):
    name: str
    revision: str
    node: str | None = None
    pool: str | None = None
    traffic: str
    """serving, standby, warm or draining."""
    ready: bool


class StepState(StrEnum):
    DONE = "Done"
    CURRENT = "Current"
    FAILED = "Failed"
    PENDING = "Pending"
    SKIPPED = "Skipped"


class StepEntry(Model):
    name: str
    state: StepState


class StatusReport(Model):
    namespace: str
    name: str
    phase: Phase | None
    message: str
    awaiting: str | None
    """What the operator has yet to see, which makes the rest out of date."""
    summary: Summary | None
    stable: RevisionStatus | None
    target: RevisionStatus | None
    previous: RevisionStatus | None
    steps: list[StepEntry]
    weight: int | None
    achieved_weight: int | None
    checks: list[Check]
    failure: Finding | None
    findings: list[Finding]
    pods: list[ReplicaEntry] | None
    held_by: Hold | None

    @property
    def revisions(self) -> dict[str, RevisionStatus]:
        roles = {"stable": self.stable, "target": self.target, "previous": self.previous}
        return {role: revision for role, revision in roles.items() if revision}

    @property
    def has_ended(self) -> bool:
        return not self.awaiting and self.phase in (Phase.HEALTHY, Phase.ROLLED_BACK)

    @property
    def is_in_trouble(self) -> bool:
        return self.phase in (Phase.ROLLED_BACK, Phase.BLOCKED, Phase.DEGRADED)


class StatusList(Model):
    deployments: list[StatusReport]


def status_report(deployment: VLLMDeployment, pods: Sequence[ReplicaEntry] | None = None) -> StatusReport:
    status = deployment.status
    # A promoted rollout stays in status for its checks. Its steps and weight no longer say anything.
    rollout = status.rollout if status.target and status.stable else None
    return StatusReport(
        namespace=deployment.metadata.namespace,
        name=deployment.metadata.name,
        phase=status.phase,
        message=status.message,
        awaiting=awaiting(deployment),
        summary=status.summary,
        stable=status.stable,
        target=status.target,
        previous=status.previous,
        steps=_steps(deployment, rollout) if rollout else [],
        weight=rollout.weight if rollout else None,
        achieved_weight=rollout.achieved_weight if rollout else None,
        checks=status.rollout.checks if status.rollout else [],
        failure=status.rollout.failure if status.rollout else None,
        findings=status.findings or [],
        pods=None if pods is None else list(pods),
        held_by=status.held_by,
    )


def _steps(deployment: VLLMDeployment, rollout: RolloutStatus) -> list[StepEntry]:
    plan = deployment.spec.rollout.plan
    position = len(plan) if rollout.skip_steps else min(rollout.step, len(plan))

    def state(index: int) -> StepState:
        if index < position:
            return StepState.SKIPPED if rollout.skip_steps else StepState.DONE
        if index == position and rollout.failure:
            return StepState.FAILED
        return StepState.CURRENT if index == position and rollout.started_at else StepState.PENDING

    names = [*map(str, plan), _FINAL_MOVE]
    return [StepEntry(name=name, state=state(index)) for index, name in enumerate(names)]
