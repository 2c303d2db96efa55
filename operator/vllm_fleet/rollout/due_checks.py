"""Which checks the rollout in status calls for. The controller runs them, and reports in the next input."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from vllm_fleet.api.evidence import Evidence
from vllm_fleet.api.rollout import Analyze, Verify
from vllm_fleet.api.status import Outcome
from vllm_fleet.cluster.pod_failures import is_crash
from vllm_fleet.cluster.pods import CRASH_LOOP_RESTARTS, Pod
from vllm_fleet.cluster.replicas import Replica
from vllm_fleet.compat.models.arguments import quantization
from vllm_fleet.manifests.revision import Revision
from vllm_fleet.rollout.analysis.stage import AnalysisMode, Stage
from vllm_fleet.rollout.input import RevisionState, RolloutInput
from vllm_fleet.rollout.old_pods import OldPods
from vllm_fleet.rollout.state import RolloutState


@dataclass(frozen=True)
class RevisionPods:
    revision: RevisionState
    pods: tuple[Pod, ...]


@dataclass(frozen=True)
class Verification:
    options: Verify
    stable: RevisionPods
    """Any of these will do."""
    target: RevisionPods
    old_pods: OldPods
    same_model: bool
    requantized: bool
    reference: str | None
    earlier_references: tuple[str, ...]
    """Of the revisions that served the same model before the stable one, newest first."""


@dataclass(frozen=True)
class Monitoring:
    stage: Stage
    stable: RevisionPods
    target: RevisionPods
    left_over: frozenset[str]
    """The new side's pods from an earlier try."""


@dataclass(frozen=True)
class DueChecks:
    reference: RevisionPods | None
    verification: Verification | None
    monitoring: Monitoring | None
    evidence: Evidence
    """What monitoring has found so far."""
    target: str | None
    since: datetime | None
    """Results from before this do not count."""


def due_checks(world: RolloutInput) -> DueChecks | None:
    progress = RolloutState(world)
    due = _due_reference(progress), due_verification(progress), due_monitoring(progress)
    if not any(due):
        return None
    target = progress.target.hash if progress.target else None
    return DueChecks(*due, progress.evidence or Evidence(), target, progress.judged_since)


def due_verification(progress: RolloutState) -> Verification | None:
    world, stable, target = progress.world, progress.stable, progress.target
    if not (stable and target and target.ready and progress.step and progress.step.verify):
        return None
    model = target.resolved.revision
    promoted = (entry.revision for entry in reversed(progress.history) if entry.outcome == Outcome.PROMOTED)
    earlier = [world.references.get(name) for name in dict.fromkeys(promoted) if name != target.hash]
    reference = world.references.get(stable.hash)
    return Verification(
        options=progress.step.verify,
        stable=_leaders(stable, stable.serving or stable.ready),
        target=_leaders(target, target.ready[:1]),
        old_pods=old_pods(world, stable),
        same_model=_same_model(stable.resolved.revision, model),
        requantized=quantization(stable.resolved.revision.inputs) != quantization(model.inputs),
        reference=reference.outputs if reference else None,
        earlier_references=tuple(
            each.outputs
            for each in earlier
            if each and each != reference and _same_model(each.revision, model)
        ),
    )


def due_monitoring(progress: RolloutState) -> Monitoring | None:
    """From a rollout's start to the end of keepPrevious, unless a person has chosen to skip the checks."""
    old, new = (progress.stable, progress.target) if progress.target else (progress.previous, progress.stable)
    if not (old and new) or (progress.current.skip_steps if progress.target else not progress.promotion):
        return None
    step = progress.step if progress.target else None
    so_far = progress.steps[: progress.current.step + 1] if step else progress.steps
    options = next((each.analyze for each in reversed(so_far) if each.analyze), Analyze())
    if step and step.analyze:
        mode = AnalysisMode.ANALYZE
    elif step and step.shadow:
        mode, options = AnalysisMode.SHADOW, Analyze(duration=step.shadow.duration, synthetic_traffic=False)
    else:
        mode = AnalysisMode.WATCH if progress.target else AnalysisMode.PROMOTED
        options = options.model_copy(update={"synthetic_traffic": False})
    stage = Stage(
        mode=mode,
        options=options,
        thresholds=progress.world.spec.rollout.thresholds,
        judges_latency=any(each.analyze or each.shadow for each in so_far),
        is_last=not any(each.analyze or each.shadow for each in progress.steps[len(so_far) :]),
        verified=any(each.verify for each in so_far if each is not step),
        same_model=old.resolved.revision.inputs.model.name == new.resolved.revision.inputs.model.name,
        same_weights=_same_model(old.resolved.revision, new.resolved.revision),
        by_gateway=progress.world.router.is_weighted,
        may_copy=any(each.shadow for each in so_far),
    )
    started = progress.judged_rollout_start.replace(microsecond=0)
    earlier = (pod for pod in (*new.pods, *new.terminating) if pod.created)
    left_over = frozenset(pod.name for pod in earlier if datetime.fromisoformat(pod.created) < started)
    return Monitoring(stage, _every_pod(old), _every_pod(new), left_over)


def _due_reference(progress: RolloutState) -> RevisionPods | None:
    """The pods from which to record the stable revision's outputs: now, since it may be gone when needed."""
    world, stable = progress.world, progress.stable
    if stable is None or stable.hash in world.references or not stable.ready:
        return None
    is_used = any(step.verify and "Outputs" not in step.verify.skip for step in progress.steps)
    return _leaders(stable, stable.ready) if is_used else None


def awaits_baseline(progress: RolloutState) -> bool:
    """Whether the old pods have yet to be read. They are not stopped for new ones until then."""
    is_unread = progress.current.evidence is None or progress.world.is_recording_reference
    return is_unread and bool(progress.stable and progress.stable.ready and due_monitoring(progress))


def old_pods(world: RolloutInput, stable: RevisionState) -> OldPods:
    # A ReplicaSet is about to replace a pod that was deleted, and one crash may be followed by a good start.
    may_return = any(not _is_out(world, pod) for pod in stable.pods)
    if may_return or (len(stable.replicas) < (stable.scale or 0) and not stable.failure):
        return OldPods.EXPECTED
    have_crashed = any(pod.trouble and is_crash(pod.trouble) for pod in stable.pods)
    return OldPods.BROKEN if have_crashed else OldPods.REPLACED


def _is_out(world: RolloutInput, pod: Pod) -> bool:
    if pod.trouble is None:
        return not pod.ready and world.is_lost(pod)
    return not is_crash(pod.trouble) or pod.restarts >= CRASH_LOOP_RESTARTS


def _leaders(revision: RevisionState, replicas: Iterable[Replica]) -> RevisionPods:
    return RevisionPods(revision, tuple(replica.leader for replica in replicas))


def _every_pod(revision: RevisionState) -> RevisionPods:
    """What happened to a pod counts whether it is ready, crashed or on its way out."""
    pods = (*revision.pods, *revision.terminating)
    return RevisionPods(revision, tuple(pod for pod in pods if pod.node not in revision.suspected_nodes))


def _same_model(*revisions: Revision) -> bool:
    return len({(each.inputs.model.name, each.inputs.model.revision or "main") for each in revisions}) == 1
