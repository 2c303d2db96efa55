"""A rollout's side of a CUDAMigration. What it was told stays in status, and outlives the migration."""

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding, Severity
from vllm_fleet.api.status import Hold, Phase
from vllm_fleet.rollout.health import Health
from vllm_fleet.rollout.state import RolloutState


def follow_direction(progress: RolloutState) -> None:
    world, direction = progress.world, progress.world.direction
    progress.held_by = _hold(progress)
    if direction is None or progress.target is None or progress.stable is None:
        return
    pause = progress.current.pause
    if direction.signal == "Pause" and pause is None and progress.target is world.wanted:
        message = f"The CUDAMigration {direction.migration} is paused."
        fix = "Go on with `promote`: on the migration or, if that is gone, on this deployment."
        progress.update(
            pause=Finding(code=Code.PAUSED_BY_MIGRATION, severity=Severity.WARNING, message=message, fix=fix)
        )
    elif direction.signal == "Go" and pause and pause.code == Code.PAUSED_BY_MIGRATION:
        progress.update(pause=None)


def _hold(progress: RolloutState) -> Hold | None:
    world, direction = progress.world, progress.world.direction
    has_nothing_to_start = world.wanted is not None and world.wanted in (progress.stable, progress.target)
    if progress.stable is None or has_nothing_to_start or (direction and direction.signal == "Go"):
        return None
    held = progress.held_by if progress.held_by and progress.held_by.image == world.spec.image else None
    if direction is None or (held and held.migration == direction.migration):
        return held
    return Hold(migration=direction.migration, image=world.spec.image)


def awaiting_turn(progress: RolloutState) -> Health | None:
    held = progress.held_by
    if held is None or held.released:
        return None
    if progress.world.direction is None:
        message = (
            f"Held for the CUDAMigration {held.migration}, which will not start it. Go on with `promote`."
        )
    else:
        message = f"Waiting for its turn in the CUDAMigration {held.migration}."
    return Health(Phase.PAUSED, Code.AWAITING_MIGRATION, message)
