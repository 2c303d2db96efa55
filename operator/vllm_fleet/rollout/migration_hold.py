"""A rollout's side of a CUDAMigration. What it was told stays in status, and outlives the migration."""

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding, Severity
from vllm_fleet.api.status import Hold, Phase
from vllm_fleet.rollout.health import Health
from vllm_fleet.rollout.state import RolloutState


def follow_direction(state: RolloutState) -> None:
    observed, direction = state.observed, state.observed.direction
    state.held_by = _hold(state)
    if direction is None or state.target is None or state.stable is None:
        return
    pause = state.current.pause
    if direction.signal == "Pause" and pause is None and state.target is observed.wanted:
        message = f"The CUDAMigration {direction.migration} is paused."
        fix = "Go on with `promote`: on the migration or, if that is gone, on this deployment."
        state.update(
            pause=Finding(code=Code.PAUSED_BY_MIGRATION, severity=Severity.WARNING, message=message, fix=fix)
        )
    elif direction.signal == "Go" and pause and pause.code == Code.PAUSED_BY_MIGRATION:
        state.update(pause=None)


def _hold(state: RolloutState) -> Hold | None:
    observed, direction = state.observed, state.observed.direction
    has_nothing_to_start = observed.wanted is not None and observed.wanted in (state.stable, state.target)
    if state.stable is None or has_nothing_to_start or (direction and direction.signal == "Go"):
        return None
    held = state.held_by if state.held_by and state.held_by.image == observed.spec.image else None
    if direction is None or (held and held.migration == direction.migration):
        return held
    return Hold(migration=direction.migration, image=observed.spec.image)


def migration_blocker(state: RolloutState) -> Health | None:
    held = state.held_by
    if held is None or held.released:
        return None
    if state.observed.direction is None:
        message = (
            f"Held for the CUDAMigration {held.migration}, which will not start it. Go on with `promote`."
        )
    else:
        message = f"Waiting for its turn in the CUDAMigration {held.migration}."
    return Health(Phase.PAUSED, Code.AWAITING_MIGRATION, message)
