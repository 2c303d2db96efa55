"""Sorts a migration's deployments by what each needs. `vllm-fleet plan` and the controller share it."""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding, warning
from vllm_fleet.api.migration import CUDAMigration, MigrationSpec
from vllm_fleet.api.migration_status import Member, MemberRevision, State
from vllm_fleet.cluster.records import Key
from vllm_fleet.compat.nodes.fleet import NodeClass
from vllm_fleet.manifests.pod import pod_template
from vllm_fleet.manifests.resolved_revision import ResolvedRevision
from vllm_fleet.manifests.revision import ImagePin, Revision
from vllm_fleet.migration.assessment import Assessment, assess, changed_spec
from vllm_fleet.migration.redaction import unrecorded
from vllm_fleet.migration.reservations import Reservations
from vllm_fleet.migration.rules import Change, applies, change_for, selects, stored, wave_of
from vllm_fleet.migration.snapshot import ClusterSnapshot, DeploymentView, named
from vllm_fleet.util.text import some
from vllm_fleet.workloads.gpu_pod import ImageRequest
from vllm_fleet.workloads.node_fit import ImageLookup

logger = logging.getLogger(__name__)

# By deployment, what the registries said of the images in its `lookups`.
ImageLookups = Mapping[Key, Mapping[str, ImageLookup]]

MOST_POOLS = 8


@dataclass(frozen=True)
class Item:
    view: DeploymentView
    member: Member
    assessment: Assessment


def started_keys(migration: CUDAMigration) -> set[Key]:
    return {member.key for member in migration.status.deployments if member.state.has_started}


def changes(
    spec: MigrationSpec, snapshot: ClusterSnapshot, started: Collection[Key] = ()
) -> list[tuple[DeploymentView, Change]]:
    """In the order in which they move."""
    views = sorted(snapshot.deployments.values(), key=lambda view: (wave_of(spec, view), view.key))
    found = ((view, change_for(spec, view)) for view in views if view.key not in started)
    return [(view, change) for view, change in found if change]


def image_request(view: DeploymentView, change: Change) -> ImageRequest:
    """The new image and the one to roll back to, with the credentials that its pods would have."""
    metadata = view.deployment.metadata
    try:
        spec = changed_spec(view, change.patch_for(stored(view.deployment.spec)))
        pod = pod_template(metadata.name, Revision(spec))["spec"]
    except Exception:  # `plan` meets it again, and reports it.
        return ImageRequest(metadata.namespace, ())
    images = [spec.image, *([view.stable.image] if view.stable else [])]
    return ImageRequest.for_spec(metadata.namespace, images, pod)


def pulling(view: DeploymentView, images: Iterable[str]) -> ImageRequest:
    """Any images, with the credentials of the deployment as it is."""
    return image_request(view, Change({}, {})).with_images(images)


def image_requests(migration: CUDAMigration, snapshot: ClusterSnapshot) -> dict[Key, ImageRequest]:
    """What must be looked up to plan for the deployments that have yet to start."""
    due = changes(migration.spec, snapshot, started_keys(migration))
    return {view.key: image_request(view, change) for view, change in due}


def plan(
    spec: MigrationSpec, snapshot: ClusterSnapshot, lookups: ImageLookups, started: Collection[Key] = ()
) -> Iterator[Item]:
    """Each is judged on the GPUs that would be free once all before it have moved."""
    reservations = Reservations(snapshot)
    reservations.reserve_rollouts(as_if_done=True)
    pins = _by_digest(snapshot, lookups)
    for view, change in changes(spec, snapshot, started):
        seen = lookups.get(view.key, {})
        image = change.patch.get("image", view.deployment.spec.image)
        try:
            same_digest = pins.get(image.partition("@")[2])
            patch = change.patch_for(stored(view.deployment.spec))
            found = assess(view, patch, seen.get(image), snapshot, same_digest)
            if not found.state.is_skipped and (refusal := unrecorded(view, change)):
                found = replace(found, state=State.NEEDS_CHANGE, cause=refusal)
            found = _with_gpus(view, found, reservations)
        except Exception as error:
            found = _internal_error(view, error)
        found = replace(found, warnings=[*_rollback_warnings(view, seen), *found.warnings])
        yield Item(view, _member(spec, view, change, found, snapshot), found)


def _by_digest(snapshot: ClusterSnapshot, lookups: ImageLookups) -> dict[str, ImagePin]:
    """A deployment that has started is no longer looked up, but its revision has recorded the image."""
    recorded = (record.pin for view in snapshot.deployments.values() for record in view.records.values())
    seen = (each for answers in lookups.values() for each in answers.values() if isinstance(each, ImagePin))
    return {pin.digest: pin for pin in (*recorded, *seen) if pin.digest and pin.env}


def _with_gpus(view: DeploymentView, found: Assessment, reservations: Reservations) -> Assessment:
    spec, target = found.spec, found.target
    if found.state is State.READY and spec and target and not view.is_rolling:
        if lack := reservations.shortfall(view, spec, target):
            state = State.NEEDS_CHANGE if lack.code == Code.NO_ROOM_TO_ROLL else State.NEEDS_GPUS
            return replace(found, state=state, cause=lack)
        reservations.reserve(view, spec, target, as_if_done=True)
    is_unplaced = found.state in (State.NEEDS_POOL, State.NEEDS_GPUS) and not view.is_rolling
    lack = reservations.quota_shortfall(view, spec, target) if is_unplaced and spec and target else None
    if lack and found.cause:
        return replace(found, cause=found.cause.model_copy(update={"fix": f"{found.cause.fix} {lack}"}))
    return found


def _internal_error(view: DeploymentView, error: Exception) -> Assessment:
    """A fault of ours must not stop the others, nor an `undo`. Only the log gets its text."""
    logger.error("Planning %s failed", named(view.key), exc_info=error)
    message = f"vllm-fleet failed to plan it ({type(error).__name__}), and has logged why."
    fix = "Report that, and pin it or leave it out meanwhile."
    return Assessment(State.NEEDS_CHANGE, Finding(code=Code.INTERNAL_ERROR, message=message, fix=fix))


def unmatched(spec: MigrationSpec, snapshot: ClusterSnapshot, members: Sequence[Member]) -> Iterator[Finding]:
    """The parts of the spec that concern no deployment, which is most often a typing error."""
    selected = [view for view in snapshot.deployments.values() if selects(spec, view)]
    if not selected:
        yield _matches_nothing("spec.selector and spec.namespaceSelector select no VLLMDeployment")
        return
    reached = {member.after.image for member in members if member.state.has_started}
    for index, move in enumerate(spec.images):
        if move.to not in reached and not any(applies(move, view) for view in selected):
            served = sorted({view.serving.image for view in selected})
            source = move.source or f"CUDA {move.from_cuda}"
            yield _matches_nothing(f"spec.images[{index}] ({source}) matches none of {some(served)}")
    left = {pool for member in members for pool in member.before.pools}
    left |= {pool for view in selected for pool in view.serving.placement.pools}
    for index, pools in enumerate(spec.pools):
        if pools.source not in left:
            yield _matches_nothing(
                f"spec.pools[{index}] leaves {pools.source}, where none of its deployments is"
            )
    for index in range(len(spec.waves) if members else 0):
        if all(member.wave != index + 1 for member in members):
            yield _matches_nothing(f"spec.waves[{index}] selects none of its deployments")
    keys = {(each.namespace, each.name) for each in spec.overrides} - {member.key for member in members}
    if keys:
        yield _matches_nothing(
            f"spec.overrides names {some(sorted(map(named, keys)))}, which it does not move"
        )


def serving_revision(view: DeploymentView, snapshot: ClusterSnapshot) -> MemberRevision:
    stable = view.deployment.status.stable
    if stable is None:
        return MemberRevision(image=view.deployment.spec.image)
    classes = (snapshot.fleet.class_of(pod.node) for pod in view.pods if pod.revision == stable.revision)
    return MemberRevision(
        image=stable.image,
        revision=stable.revision,
        digest=stable.digest,
        cuda=stable.cuda,
        pools=(stable.pools or view.serving.placement.pools)[:MOST_POOLS],
        drivers=_drivers(filter(None, classes)),
    )


def _member(
    spec: MigrationSpec, view: DeploymentView, change: Change, found: Assessment, snapshot: ClusterSnapshot
) -> Member:
    metadata = view.deployment.metadata
    image = change.patch.get("image", view.serving.image)
    return Member(
        namespace=metadata.namespace,
        name=metadata.name,
        uid=metadata.uid,
        wave=wave_of(spec, view),
        state=found.state,
        message=str(found.cause or ""),
        before=serving_revision(view, snapshot),
        after=_planned_revision(found.target) if found.target else MemberRevision(image=image),
        patch=change.patch,
        edits=change.edits,
        revert=change.revert,
    )


def _planned_revision(target: ResolvedRevision) -> MemberRevision:
    classes, cuda = (
        [group.node_class for group in target.groups if group.eligible],
        target.requirements.image.main.cuda,
    )
    return MemberRevision(
        image=target.revision.inputs.image,
        digest=target.revision.digest,
        cuda=str(cuda.value) if cuda else None,
        pools=sorted({each.pool.name for each in classes} or target.requirements.pools)[:MOST_POOLS],
        drivers=_drivers(classes),
    )


def _drivers(classes: Iterable[NodeClass]) -> list[str]:
    return sorted({str(each.facts.driver.value) for each in classes if each.facts.driver})[:MOST_POOLS]


def _rollback_warnings(view: DeploymentView, seen: Mapping[str, ImageLookup]) -> Iterator[Finding]:
    stable = view.stable
    if stable is None:
        return
    result = seen.get(stable.image)
    if isinstance(result, Finding) or not stable.digest:
        why = result.message if isinstance(result, Finding) else "It is not pinned to a digest."
        yield warning(
            Code.NO_WAY_BACK,
            f"{stable.image} may not be there for a rollback. {why}",
            "Push it again under that digest before you start.",
        )


def _matches_nothing(what: str) -> Finding:
    fix = "Correct it, or remove it."
    return warning(Code.MATCHES_NOTHING, f"{what}.", fix)
