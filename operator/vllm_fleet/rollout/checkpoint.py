"""The part of status that must outlive it. Backup tools restore a resource without its status."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from pydantic import ValidationError

from vllm_fleet.api.codes import Code
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.evidence import Evidence
from vllm_fleet.api.status import RevisionStatus, RolloutStatus, Status
from vllm_fleet.rollout.analysis import against_earlier


def checkpoint_of(status: Status) -> str | None:
    """What is stable, what has failed where, and which command is done. A rollout under way starts over."""
    if status.stable is None:
        return None
    paused = status.promotion if status.promotion and status.promotion.pause else None
    if paused:  # Its pods do not come back from a backup.
        paused = paused.model_copy(update={"evidence": against_earlier(paused.evidence, Evidence())})
    kept = Status(
        stable=_without_pods(status.stable),
        previous=_without_pods(status.previous) if paused and status.previous else None,
        promotion=paused,
        previous_target_port=status.previous_target_port if paused else None,
        rollout=_lasting(status.rollout) if status.rollout else None,
        history=status.history,
        learned=status.learned,
        rollbacks=status.rollbacks,
        last_command=status.last_command,
    )
    return kept.model_dump_json(by_alias=True, exclude_none=True)


def _lasting(rollout: RolloutStatus) -> RolloutStatus | None:
    if rollout.failure:
        return rollout.model_copy(update={"checks": []})
    if rollout.pause is None or rollout.pause.code != Code.PAUSED_BY_COMMAND:
        return None
    # It starts over, but not before whoever paused it says so.
    return RolloutStatus(**rollout.model_dump(include={"revision", "steps", "started_at", "pause"}))


def _without_pods(revision: RevisionStatus) -> RevisionStatus:
    return revision.model_copy(update={"replicas": 0, "ready_replicas": 0, "pools": []})


def with_restored_status(deployment: VLLMDeployment, checkpoints: Iterable[str]) -> VLLMDeployment:
    if deployment.status.phase is not None:
        return deployment
    found = (each for each in _read(checkpoints) if each.history)
    latest = max(found, key=lambda each: each.history[-1].finished_at, default=None)
    return deployment.model_copy(update={"status": latest}) if latest else deployment


def _read(checkpoints: Iterable[str]) -> Iterator[Status]:
    for checkpoint in checkpoints:
        with suppress(ValidationError):
            yield Status.model_validate_json(checkpoint)
