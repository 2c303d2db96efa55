"""What keeps a rollout where it is."""

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.status import Phase
from vllm_fleet.cluster.pod_failures import UNSCHEDULABLE, is_crash
from vllm_fleet.rollout.allocation.gpus import ActiveRevisions, shortfall
from vllm_fleet.rollout.compatibility import no_eligible_node
from vllm_fleet.rollout.health import Health, trouble
from vllm_fleet.rollout.input import RevisionState, RolloutInput
from vllm_fleet.rollout.nodes.faulty_nodes import lessons_of
from vllm_fleet.rollout.state import RolloutState

READING = (Code.READING_IMAGE, Code.READING_MODEL)

_SPEC_PAUSED = Health(Phase.PAUSED, Code.PAUSED_IN_SPEC, "spec.rollout.paused is true.")
_NO_REPLICAS = Health(
    Phase.PAUSED,
    Code.NO_REPLICAS,
    "At 0 replicas the new revision cannot be tested. Scale up, or `promote --full`.",
)
_AWAITING_GATEWAY = Health(
    Phase.PROGRESSING, Code.AWAITING_GATEWAY, "Waiting for the Gateway to accept the route."
)


def hold_on_spec(world: RolloutInput) -> Health | None:
    if world.obstacle:
        return Health.because(Phase.BLOCKED, world.obstacle)
    if world.wanted is None:
        before = world.status
        if (
            before.phase is Phase.BLOCKED
            and before.observed_generation == world.deployment.metadata.generation
        ):
            # After a restart we have forgotten why the image could not be read, and status has not.
            return Health(Phase.BLOCKED, before.reason, before.message)
        return Health(Phase.PROGRESSING, Code.READING_IMAGE, f"Reading {world.spec.image} from its registry.")
    return None


def hold_before_start(progress: RolloutState, wanted: RevisionState) -> Health | None:
    world = progress.world
    if cause := no_eligible_node(wanted.resolved) or _shortfall(progress, wanted):
        return Health.because(Phase.BLOCKED, cause)
    if progress.stable and world.spec.rollout.paused:
        return _SPEC_PAUSED
    if world.model_review.is_pending:
        return Health(Phase.PROGRESSING, Code.READING_MODEL, f"Reading {world.spec.model.name} from its hub.")
    return None


def hold_under_way(progress: RolloutState) -> Health | None:
    world, target = progress.world, progress.target
    assert target
    if world.spec.rollout.paused:
        return _SPEC_PAUSED
    if progress.current.pause:
        return Health.because(Phase.PAUSED, progress.current.pause)
    if world.spec.replicas == 0 and progress.step:
        return _NO_REPLICAS
    if cause := world.refused_write or world.router.problem():
        return Health.because(Phase.BLOCKED, cause)
    if not world.router.is_attached:
        return _AWAITING_GATEWAY
    if len(target.ready) < world.spec.replicas and (
        cause := _shortfall(progress, target) or _outside_trouble(progress, target)
    ):
        return Health.because(Phase.BLOCKED, cause)
    return _failed_probe(progress)


def _shortfall(progress: RolloutState, target: RevisionState) -> Finding | None:
    if progress.stable is None:
        return None
    world = progress.world
    previous = progress.previous if progress.previous is not target else None
    cast = ActiveRevisions(world.revisions.values(), progress.stable, target, previous)
    cause = shortfall(world.spec, cast, world.capacity())
    if cause and (lessons := lessons_of(target, progress.learned)):
        nodes = ", ".join(f"{lesson.node} ({lesson.cause})" for lesson in lessons)
        left_out = f"Its pods are kept off {nodes}, which `retry` forgets."
        for lesson in (each for each in lessons if each.cause == Code.NODE_SUSPECTED):
            left_out += f" Another node must show whether this is the build's fault: {lesson.evidence}"
        return cause.model_copy(update={"message": f"{cause.message} {left_out}"})
    return cause


def _outside_trouble(progress: RolloutState, target: RevisionState) -> Finding | None:
    """For a quota, a pull failure or a faulty node we wait, unless old pods have made way."""
    world, cause = progress.world, trouble(target)
    if cause and is_crash(cause):
        cause = next((pod.trouble for pod in target.pods if pod.crash and pod.crash.needs_repair), None)
    if cause is None:
        return None
    if cause.code == UNSCHEDULABLE and world.capacity().request_for(target.resolved).elastic:
        return None
    is_whole = progress.stable is not None and (progress.stable.scale or 0) >= world.spec.replicas
    return cause if is_whole else None


def _failed_probe(progress: RolloutState) -> Health | None:
    if progress.check_error is None:
        return None
    message = f"The step ({progress.step}) cannot be judged, and is tried again. {progress.check_error}"
    return Health(Phase.BLOCKED, Code.CHECK_ERROR, message)
