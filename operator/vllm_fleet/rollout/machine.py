"""The rollout state machine: from a World to the next status and the pods that should exist."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from vllm_fleet.api.checks import Check, Result
from vllm_fleet.api.codes import Code
from vllm_fleet.api.status import Status
from vllm_fleet.manifests.warmup import needs_prefetch
from vllm_fleet.rollout.allocation.desired import DesiredRevision, DesiredState, lay_out
from vllm_fleet.rollout.allocation.gpus import ActiveRevisions, StepTarget
from vllm_fleet.rollout.allocation.limits import Limits
from vllm_fleet.rollout.blockers import hold_before_start, hold_on_spec, hold_under_way
from vllm_fleet.rollout.changes import pin_expiry
from vllm_fleet.rollout.commands import obey
from vllm_fleet.rollout.evaluation import weigh_evidence, weigh_promoted
from vllm_fleet.rollout.health import Health
from vllm_fleet.rollout.input import RevisionState, RolloutInput
from vllm_fleet.rollout.migration_hold import awaiting_turn, follow_direction
from vllm_fleet.rollout.nodes.exclusions import is_misplaced
from vllm_fleet.rollout.nodes.faulty_nodes import expiry
from vllm_fleet.rollout.state import RolloutState
from vllm_fleet.rollout.status import next_status
from vllm_fleet.rollout.steps import advance, aim_of, describe_step, step_timer
from vllm_fleet.rollout.traffic.copying import copy_settings
from vllm_fleet.rollout.warmup import prefetch_nodes


@dataclass(frozen=True)
class Decision:
    status: Status
    wants: dict[str, DesiredRevision]
    copy_settings: dict[str, str]
    """Of the pods that copy clients' requests, by name."""
    misplaced: frozenset[str]
    """The pods to delete, so that their replacements go to other nodes."""
    prefetch_nodes: tuple[str | None, ...]
    """Where the target's weights are, or were, fetched."""
    wake_at: datetime | None
    counts_gpus: bool
    """Whether other people's pods coming and going could change this decision."""


def decide(world: RolloutInput) -> Decision:
    progress = RolloutState(world)
    _resume_first_install(progress)
    obey(progress)
    follow_direction(progress)
    hold = _follow_spec(progress)
    if progress.target and progress.stable:
        hold = _roll(progress, hold)
    elif progress.target:
        # The first install has nothing to protect. From its first ready pod on, it has.
        if len(progress.target.ready) >= min(world.spec.replicas, 1):
            progress.promote()
    else:
        hold = weigh_promoted(progress) or hold
        if world.observation:
            progress.release_previous()

    is_rolling = progress.target is not None and progress.stable is not None
    layout = _lay_out(progress, _aim(progress, hold) if is_rolling else StepTarget())
    activity = hold or (describe_step(progress, layout) if is_rolling else None)
    status = next_status(progress, layout, activity)
    timers = [step_timer(progress) if is_rolling else None, *world.router.timers(layout.route)]
    timers += (pod.gone_by for revision in world.revisions.values() for pod in revision.terminating)
    timers.append(progress.previous_expiry if progress.previous else None)
    timers.append(pin_expiry(world.spec.pin) if world.spec.pin else None)
    timers += (expiry(lesson) for lesson in progress.learned if lesson.scope)
    return Decision(
        status=status,
        wants=layout.wants,
        copy_settings=copy_settings(progress, layout.serving),
        misplaced=frozenset(_misplaced(progress, layout)),
        prefetch_nodes=_prefetch_nodes(progress, hold) if is_rolling else (),
        wake_at=min((timer for timer in timers if timer and timer > world.now), default=None),
        counts_gpus=len(layout.wants) > 1 or (hold is not None and hold.reason == Code.NOT_ENOUGH_GPUS),
    )


def _start(progress: RolloutState, state: RevisionState) -> None:
    progress.start(state, skip_steps=state.hash == progress.returning_to or state is progress.previous)
    if not needs_prefetch(state.resolved.revision):
        progress.update(warmed_up=True)


def _resume_first_install(progress: RolloutState) -> None:
    """A restore, or release 42889e9, can leave a ReplicaSet with no status. Its pods need looking after."""
    made = [state for state in progress.world.revisions.values() if state.scale is not None]
    if made and not (progress.stable or progress.rollout or progress.history):
        _start(progress, max(made, key=lambda state: state.resolved.revision.generation))


def _follow_spec(progress: RolloutState) -> Health | None:
    """Starts a rollout for a new spec, or ends one on a revert. A spec that cannot start changes nothing."""
    world, wanted = progress.world, progress.world.wanted
    if wanted and (wanted.hash != progress.returning_to or wanted in (progress.stable, progress.target)):
        progress.returning_to = None
    has_moved_on = wanted and progress.rollout and progress.rollout.revision != wanted.hash
    if has_moved_on and (wanted is progress.stable or progress.target is None):
        progress.abandon()
    if hold := hold_on_spec(world):
        return hold
    if wanted is None or wanted in (progress.stable, progress.target) or progress.failure:
        return None
    if hold := awaiting_turn(progress) or hold_before_start(progress, wanted):
        return hold
    _start(progress, wanted)
    if world.volume_warning:
        progress.record([Check(name="volume", result=Result.WARN, message=str(world.volume_warning))])
    return None


def _roll(progress: RolloutState, spec_hold: Health | None) -> Health | None:
    progress.follow_edited_steps()
    checks_passed = weigh_evidence(progress)
    if progress.target is None:
        return spec_hold
    hold = spec_hold or hold_under_way(progress)
    advance(progress, checks_passed=checks_passed, held=hold is not None)
    return hold


def _aim(progress: RolloutState, hold: Health | None) -> StepTarget:
    assert progress.stable
    aim = aim_of(progress, held=hold is not None)
    is_short = (progress.stable.scale or 0) < Limits.of(progress.world.spec).floor
    # A scale-up has more use for the GPU than an idle canary whose rollout cannot finish.
    return (
        StepTarget() if hold and hold.reason == Code.NOT_ENOUGH_GPUS and is_short and aim.weight == 0 else aim
    )


def _lay_out(progress: RolloutState, aim: StepTarget) -> DesiredState:
    revisions = progress.world.revisions.values()
    if progress.stable:
        cast = ActiveRevisions(revisions, progress.stable, progress.target, progress.previous)
    elif progress.target:
        cast = ActiveRevisions(revisions, progress.target)
    else:
        cast = None
    layout = lay_out(progress.world, cast, aim) if cast else DesiredState({}, {}, None)
    if progress.rollout:
        progress.update(weight=layout.weights.get(progress.rollout.revision, 0))
    return layout


def _misplaced(progress: RolloutState, layout: DesiredState) -> Iterator[str]:
    world = progress.world
    for state in (world.revisions[revision] for revision in layout.wants):
        # Only lessons that the ReplicaSet already heeds, or the replacement could land on the same node.
        heeded = [lesson for lesson in progress.learned if lesson in state.resolved.lessons]
        is_last_backend = not state.ready and world.router.may_still_send_to(layout.route, state.hash)
        for pod in state.pods:
            # A pod that waits for a node under an outdated affinity could wait for ever, or land wrongly.
            is_stranded = pod.node is None and pod.affinity_stamp != state.resolved.affinity_stamp
            if is_stranded or (
                is_misplaced(world, state, pod, heeded) and (pod.crash or not is_last_backend)
            ):
                yield pod.name


def _prefetch_nodes(progress: RolloutState, hold: Health | None) -> tuple[str | None, ...]:
    assert progress.target
    may_start = not progress.current.warmed_up and hold is None
    return prefetch_nodes(progress.world, progress.target) if may_start or progress.target.prefetches else ()
