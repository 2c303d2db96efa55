"""Writes a decision down as status."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Literal

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.status import Condition, Phase, RevisionStatus, Status, Summary
from vllm_fleet.compat.nodes.fleet import Fleet
from vllm_fleet.manifests.service import serving_selector
from vllm_fleet.rollout.allocation.desired import DesiredState
from vllm_fleet.rollout.changes import changes
from vllm_fleet.rollout.compatibility import no_eligible_node, pool_statuses, pools_in_use
from vllm_fleet.rollout.health import Health, assess, drain_wait
from vllm_fleet.rollout.input import RevisionState, RolloutInput, TargetPort
from vllm_fleet.rollout.state import RolloutState
from vllm_fleet.rollout.traffic.target_port import target_port_for

# A condition before it has its times: type, whether it holds (None: unknown), reason, message.
_Claim = tuple[str, bool | None, str, str]


def next_status(state: RolloutState, desired: DesiredState, activity: Health | None) -> Status:
    observed, stable = state.observed, state.stable
    deployment, generation = observed.deployment, observed.deployment.metadata.generation
    names = desired.serving
    serving = [
        each for r in desired.revisions for each in observed.revisions[r].replicas if each.name in names
    ]
    ready = sum(each.ready for each in serving)
    health = assess(state, activity, ready)
    target = state.target or (observed.wanted if observed.wanted is not stable else None)
    stable_status, target_status, previous_status = (
        _revision_status(revision, observed.fleet) if revision else None
        for revision in (stable, target, state.previous)
    )
    is_returning_from_pause = state.target and state.promotion and state.promotion.pause
    host = f"{deployment.service_name}.{deployment.metadata.namespace}.svc"
    unpinned = observed.wanted is not None and not observed.wanted.resolved.revision.digest
    port = target_port_for(observed, names)
    waiting = drain_wait(observed, desired)
    notes = (health.message, "The image is not pinned." if unpinned else None, waiting)
    return Status(
        observed_generation=generation,
        phase=health.phase,
        message=" ".join(filter(None, notes)),
        conditions=next_conditions(
            observed.status.conditions, _claims(observed, health, ready, waiting), generation, observed.now
        ),
        replicas=len(serving),
        ready_replicas=ready,
        selector=",".join(f"{k}={v}" for k, v in serving_selector(deployment.metadata.name).items()),
        url=f"http://{host}:{observed.spec.traffic.service.port}"
        if observed.has_service
        else observed.status.url,
        target_port=port.in_force if port != TargetPort() else None,
        previous_target_port=port.previous,
        stable=stable_status,
        target=target_status,
        previous=previous_status,
        rollout=state.rollout,
        promotion=state.promotion if state.previous or is_returning_from_pause else None,
        route=desired.route,
        returning_to=state.returning_to,
        held_by=state.held_by,
        last_command=state.last_command,
        pools=pool_statuses(observed.wanted.resolved) if observed.wanted else [],
        learned=state.learned or None,
        findings=_findings(observed),
        history=state.history,
        rollbacks=state.rollbacks or None,
        summary=_summary(observed, desired, ready, stable_status, target_status),
    )


def blocked_status(before: Status, generation: int, cause: Finding, now: datetime) -> Status:
    """For a spec that cannot even be read: everything else stays as it was."""
    claims: list[_Claim] = [("Ready", False, cause.code, str(cause)), ("Progressing", False, cause.code, "")]
    changes = {"observed_generation": generation, "phase": Phase.BLOCKED, "message": str(cause)}
    return before.model_copy(
        update=changes | {"conditions": next_conditions(before.conditions, claims, generation, now)}
    )


def _findings(observed: RolloutInput) -> list[Finding]:
    is_same_spec = observed.status.observed_generation == observed.deployment.metadata.generation
    is_unread = observed.wanted is None and is_same_spec
    return observed.status.findings if is_unread else list(observed.model_review.findings)


def _revision_status(revision: RevisionState, fleet: Fleet) -> RevisionStatus:
    record, cuda = revision.resolved.revision, revision.resolved.requirements.image.main.cuda
    return RevisionStatus(
        revision=record.hash,
        image=record.inputs.image,
        digest=record.digest,
        cuda=str(cuda.value) if cuda else None,
        mode=record.mode,
        enforcement=revision.resolved.enforcement,
        pools=pools_in_use(revision, fleet),
        replicas=len(revision.replicas),
        ready_replicas=len(revision.ready),
    )


def _summary(
    observed: RolloutInput, desired: DesiredState, ready: int, *ends: RevisionStatus | None
) -> Summary:
    revisions = [revision for revision in ends if revision]
    return Summary(
        ready=f"{ready}/{observed.spec.replicas}",
        cuda="->".join(dict.fromkeys(revision.cuda or "?" for revision in revisions)),
        pools="->".join(dict.fromkeys(",".join(revision.pools) for revision in revisions if revision.pools)),
        weight=f"{desired.weights.get(observed.wanted.hash, 0) if observed.wanted else 0}%",
    )


def _claims(observed: RolloutInput, health: Health, ready: int, drain: str | None) -> Iterator[_Claim]:
    yield "Ready", health.phase is Phase.HEALTHY, health.reason, health.message
    yield "Available", ready > 0, Code.SERVING if ready else Code.NO_READY_PODS, ""
    yield "Progressing", health.phase is Phase.PROGRESSING, health.reason, ""
    for kind, message in (*changes(observed), (Code.DRAIN_WAITING, drain)):
        if message or any(condition.type == kind for condition in observed.status.conditions):
            yield kind, message is not None, kind if message else "Unchanged", message or ""
    if observed.wanted is None:
        yield "Compatible", None, health.reason, ""
        yield "ImagePinned", False, health.reason, ""
        return
    resolved = observed.wanted.resolved
    if refusal := no_eligible_node(resolved):
        yield "Compatible", False, refusal.code, str(refusal)
    else:
        yield "Compatible", True, resolved.revision.mode.value, ""
    if resolved.revision.digest:
        yield "ImagePinned", True, Code.PINNED, ""
    elif error := observed.registry_error:
        # Without one, we have just started and the registry has yet to answer: the old condition stands.
        yield "ImagePinned", False, error.code, f"The image is not pinned, so pods use its tag. {error}"


def next_conditions(
    before: Iterable[Condition], claims: Iterable[_Claim], generation: int, now: datetime
) -> list[Condition]:
    conditions = {condition.type: condition for condition in before}
    for kind, is_true, reason, message in claims:
        status: Literal["True", "False", "Unknown"] = (
            "Unknown" if is_true is None else "True" if is_true else "False"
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
