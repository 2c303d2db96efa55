"""Writes a decision down as status."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Literal

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.status import Condition, Phase, RevisionStatus, Status, Summary
from vllm_fleet.compat.nodes.fleet import Fleet
from vllm_fleet.manifests.children import serving_selector
from vllm_fleet.rollout.allocation.desired import DesiredState
from vllm_fleet.rollout.changes import changes
from vllm_fleet.rollout.compatibility import no_eligible_node, pool_statuses, pools_in_use
from vllm_fleet.rollout.health import Health, assess
from vllm_fleet.rollout.input import RevisionState, RolloutInput
from vllm_fleet.rollout.state import RolloutState

# A condition before it has its times: type, whether it holds (None: unknown), reason, message.
_Claim = tuple[str, bool | None, str, str]


def next_status(progress: RolloutState, layout: DesiredState, activity: Health | None) -> Status:
    world, stable = progress.world, progress.stable
    deployment, generation = world.deployment, world.deployment.metadata.generation
    names = layout.serving
    serving = [each for r in layout.wants for each in world.revisions[r].replicas if each.name in names]
    ready = sum(each.ready for each in serving)
    health = assess(progress, activity, ready)
    target = progress.target or (world.wanted if world.wanted is not stable else None)
    stable_status, target_status, previous_status = (
        _revision_status(revision, world.fleet) if revision else None
        for revision in (stable, target, progress.previous)
    )
    host = f"{deployment.service_name}.{deployment.metadata.namespace}.svc"
    unpinned = world.wanted is not None and not world.wanted.resolved.revision.digest
    return Status(
        observed_generation=generation,
        phase=health.phase,
        message=f"{health.message} The image is not pinned." if unpinned else health.message,
        conditions=next_conditions(
            world.status.conditions, _claims(world, health, ready), generation, world.now
        ),
        replicas=len(serving),
        ready_replicas=ready,
        selector=",".join(f"{k}={v}" for k, v in serving_selector(deployment.metadata.name).items()),
        url=f"http://{host}:{world.spec.traffic.service.port}" if world.has_service else world.status.url,
        stable=stable_status,
        target=target_status,
        previous=previous_status,
        rollout=progress.rollout,
        promotion=progress.promotion if progress.previous else None,
        route=layout.route,
        returning_to=progress.returning_to,
        held_by=progress.held_by,
        last_command=progress.last_command,
        pools=pool_statuses(world.wanted.resolved) if world.wanted else [],
        learned=progress.learned or None,
        findings=_findings(world),
        history=progress.history,
        rollbacks=progress.rollbacks or None,
        summary=_summary(world, layout, ready, stable_status, target_status),
    )


def blocked_status(before: Status, generation: int, cause: Finding, now: datetime) -> Status:
    """For a spec that cannot even be read: everything else stays as it was."""
    claims: list[_Claim] = [("Ready", False, cause.code, str(cause)), ("Progressing", False, cause.code, "")]
    changes = {"observed_generation": generation, "phase": Phase.BLOCKED, "message": str(cause)}
    return before.model_copy(
        update=changes | {"conditions": next_conditions(before.conditions, claims, generation, now)}
    )


def _findings(world: RolloutInput) -> list[Finding]:
    is_same_spec = world.status.observed_generation == world.deployment.metadata.generation
    return (
        world.status.findings if world.wanted is None and is_same_spec else list(world.model_review.findings)
    )


def _revision_status(state: RevisionState, fleet: Fleet) -> RevisionStatus:
    revision, cuda = state.resolved.revision, state.resolved.demand.image.main.cuda
    return RevisionStatus(
        revision=revision.hash,
        image=revision.inputs.image,
        digest=revision.digest,
        cuda=str(cuda.value) if cuda else None,
        mode=revision.mode,
        enforcement=state.resolved.enforcement,
        pools=pools_in_use(state, fleet),
        replicas=len(state.replicas),
        ready_replicas=len(state.ready),
    )


def _summary(world: RolloutInput, layout: DesiredState, ready: int, *ends: RevisionStatus | None) -> Summary:
    revisions = [revision for revision in ends if revision]
    return Summary(
        ready=f"{ready}/{world.spec.replicas}",
        cuda="->".join(dict.fromkeys(revision.cuda or "?" for revision in revisions)),
        pools="->".join(dict.fromkeys(",".join(revision.pools) for revision in revisions if revision.pools)),
        weight=f"{layout.weights.get(world.wanted.hash, 0) if world.wanted else 0}%",
    )


def _claims(world: RolloutInput, health: Health, ready: int) -> Iterator[_Claim]:
    yield "Ready", health.phase is Phase.HEALTHY, health.reason, health.message
    yield "Available", ready > 0, Code.SERVING if ready else Code.NO_READY_PODS, ""
    yield "Progressing", health.phase is Phase.PROGRESSING, health.reason, ""
    for kind, message in changes(world):
        if message or any(condition.type == kind for condition in world.status.conditions):
            yield kind, message is not None, kind if message else "Unchanged", message or ""
    if world.wanted is None:
        yield "Compatible", None, health.reason, ""
        yield "ImagePinned", False, health.reason, ""
        return
    resolved = world.wanted.resolved
    if refusal := no_eligible_node(resolved):
        yield "Compatible", False, refusal.code, str(refusal)
    else:
        yield "Compatible", True, resolved.revision.mode.value, ""
    if resolved.revision.digest:
        yield "ImagePinned", True, Code.PINNED, ""
    elif error := world.registry_error:
        # Without one, we have just started and the registry has yet to answer: the old condition stands.
        yield "ImagePinned", False, error.code, f"The image is not pinned, so pods use its tag. {error}"


def next_conditions(
    before: Iterable[Condition], claims: Iterable[_Claim], generation: int, now: datetime
) -> list[Condition]:
    conditions = {condition.type: condition for condition in before}
    for kind, holds, reason, message in claims:
        status: Literal["True", "False", "Unknown"] = (
            "Unknown" if holds is None else "True" if holds else "False"
        )
        old = conditions.get(kind)
        since = old.last_transition_time if old and old.status == status else now.replace(microsecond=0)
        conditions[kind] = Condition(
            type=kind,
            status=status,
            reason=reason,
            message=message,
            observed_generation=generation,
            last_transition_time=since,
        )
    return list(conditions.values())
