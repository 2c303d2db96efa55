"""Puts the steps of the runbook together into one plan. Scripts rely on its keys, and null means unknown."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import date

from vllm_fleet.api.base import Manifest, Model
from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding, warning
from vllm_fleet.api.migration import CUDAMigration, MigrationSpec
from vllm_fleet.api.migration_status import Member, State
from vllm_fleet.api.names import API_VERSION
from vllm_fleet.api.validation import valid_migration
from vllm_fleet.cluster.records import Key
from vllm_fleet.compat.images.image import ImageFacts, image_facts
from vllm_fleet.compat.nodes.node import is_gpu
from vllm_fleet.compat.tables import first_branch_for
from vllm_fleet.manifests.revision import ImagePin
from vllm_fleet.migration.plan import (
    ImageLookups,
    Item,
    image_requests,
    plan,
    pulling,
    started_keys,
    unmatched,
)
from vllm_fleet.migration.runbook.commits import Commit, commits
from vllm_fleet.migration.runbook.entries import PlanEntry, member_entry, non_member_entry, started_entry
from vllm_fleet.migration.runbook.gpu_stack import GpuStack, stack_findings
from vllm_fleet.migration.runbook.hardware import DeadEnd, dead_ends
from vllm_fleet.migration.runbook.new_pool import PoolRequest, pool_requests
from vllm_fleet.migration.runbook.pool_request import Recipe
from vllm_fleet.migration.runbook.proposal import Proposal, selected
from vllm_fleet.migration.runbook.providers import recipe
from vllm_fleet.migration.runbook.rollback import RollbackImage, pinned_image, rollback_images
from vllm_fleet.migration.runbook.routes import Targets, unused
from vllm_fleet.migration.snapshot import ClusterSnapshot, named
from vllm_fleet.migration.state import overlap, too_many
from vllm_fleet.util.redaction import Redactor
from vllm_fleet.workloads.audit.inventory import AuditedPod
from vllm_fleet.workloads.gpu_inventory import Inventory, take_inventory
from vllm_fleet.workloads.gpu_pod import ImageRequest
from vllm_fleet.workloads.owners import Owner

_WANTING_NOTHING = (State.READY, State.PINNED, State.MOVING, State.MOVED)


class PlanTooLarge(ValueError):
    """One CUDAMigration cannot hold it."""


class NewPool(Model):
    name: str
    old_pool: str
    exists: bool
    product: str | None
    driver_floor: int | None
    resource: str
    gpus_per_node: int
    peak_gpus: int
    nodes: int
    cards: int | None
    cards_at_peak: int | None
    summary: str
    recipe: Recipe | None


class StackVersions(Model):
    gpu_operator: str | None
    device_plugin: str | None
    container_toolkit: str | None
    findings: list[Finding]


class OtherWorkload(Model):
    namespace: str
    kind: str
    name: str
    images: list[str]


class Plan(Model):
    name: str
    target: str | None
    """What --to resolved to."""
    ready: bool
    deployments: list[PlanEntry]
    findings: list[Finding]
    inventory: Inventory
    gpu_stack: StackVersions
    way_back: list[RollbackImage]
    dead_ends: list[DeadEnd]
    new_pools: list[NewPool]
    copies: list[str]
    """The commands that put the new image on the mirrors that lack it."""
    other_workloads: list[OtherWorkload]
    commits: list[Commit]
    migration: Manifest | None
    """None if there is nothing that it could move."""


@dataclass(frozen=True)
class PlanInput:
    snapshot: ClusterSnapshot
    migrations: Mapping[str, CUDAMigration]
    workloads: Mapping[Owner, Sequence[AuditedPod]]
    stack: GpuStack
    today: date
    provider: str | None = None
    mirror: str | None = None


def proposed_plan(
    name: str, proposal: Proposal, targets: Targets, lookups: ImageLookups, inputs: PlanInput
) -> Plan:
    spec, snapshot, today = proposal.spec, inputs.snapshot, inputs.today
    items = list(plan(spec, snapshot, lookups)) if spec.images else []
    members, views = [item.member for item in items], selected(spec, snapshot)
    entries = {item.view.key: member_entry(item, proposal, snapshot, today) for item in items}
    everyone = [entries.get(s.key) or non_member_entry(s, proposal, targets, snapshot, today) for s in views]
    findings = list(unmatched(spec, snapshot, members))
    for pattern in unused(targets, [snapshot.deployments[key] for key in proposal.routes]):
        findings.append(warning(Code.MATCHES_NOTHING, f"--image {pattern} is not in use.", "Correct it."))
    if name in inputs.migrations:
        findings.append(
            warning(Code.NAME_TAKEN, f"The CUDAMigration {name} exists.", "Choose another --name.")
        )
    main = targets.main
    env = main.lookup.env if isinstance(main.lookup, ImagePin) else None
    image = image_facts(main.reference, env, policy=snapshot.policy, digest=main.digest)
    migration = CUDAMigration.model_validate({"metadata": {"name": name}, "spec": spec})
    report = _plan(migration, everyone, items, members, findings, [image], lookups, inputs)
    routes = (proposal.routes[m.key] for m in members if m.state is not State.PINNED)
    copies = sorted({route.copy for route in routes if route.copy})
    manifest = _manifest(name, spec) if members else None
    return report.model_copy(update={"target": main.image, "copies": copies, "migration": manifest})


def images_to_read(migration: CUDAMigration, snapshot: ClusterSnapshot) -> dict[Key, ImageRequest]:
    """For `existing_plan`, which also says whether those that have started could still roll back."""
    requests = image_requests(migration, snapshot)
    for member in migration.status.deployments:
        view, image = snapshot.deployments.get(member.key), pinned_image(member.before)
        if view and image and (member.key not in requests or migration.status.finished_at):
            requests[member.key] = pulling(view, [image])
    return requests


def existing_plan(migration: CUDAMigration, lookups: ImageLookups, inputs: PlanInput) -> Plan:
    spec, status, snapshot = migration.spec, migration.status, inputs.snapshot
    is_over = status.finished_at is not None
    items = [] if is_over else list(plan(spec, snapshot, lookups, started_keys(migration)))
    recorded = [member for member in status.deployments if is_over or member.state.has_started]
    members = [*recorded, *(item.member for item in items)]
    entries = [*map(started_entry, recorded)]
    entries += [member_entry(item, Proposal(spec), snapshot, inputs.today) for item in items]
    findings = list(status.findings if is_over else unmatched(spec, snapshot, members))
    images = [item.assessment.target.requirements.image for item in items if item.assessment.target]
    report = _plan(migration, entries, items, members, findings, images, lookups, inputs)
    return report.model_copy(update={"migration": _manifest(migration.metadata.name, spec)})


def _plan(
    migration: CUDAMigration,
    entries: list[PlanEntry],
    items: Sequence[Item],
    members: Sequence[Member],
    findings: Sequence[Finding],
    images: Sequence[ImageFacts],
    lookups: ImageLookups,
    inputs: PlanInput,
) -> Plan:
    snapshot, name = inputs.snapshot, migration.metadata.name
    keys = ((entry.namespace, entry.name) for entry in entries)
    before = {
        key: entry.before for key, entry in zip(keys, entries, strict=True) if key in snapshot.deployments
    }
    excess = too_many(len(members))
    return Plan(
        name=name,
        target=None,
        ready=bool(entries) and not excess and all(entry.state in _WANTING_NOTHING for entry in entries),
        deployments=entries,
        findings=[
            *findings,
            *filter(None, [excess]),
            *_rivals(migration, members, inputs),
            *_exposures(members),
        ],
        inventory=take_inventory(snapshot.fleet, snapshot.usage.held, None),
        gpu_stack=_stack(images, inputs),
        way_back=rollback_images(before, lookups, inputs.mirror),
        dead_ends=dead_ends(dict.fromkeys(images), snapshot.fleet),
        new_pools=[_new_pool(request, inputs) for request in pool_requests(items, snapshot)],
        copies=[],
        other_workloads=list(_other_workloads(inputs)),
        commits=list(commits(migration, members, snapshot)),
        migration=None,
    )


def _manifest(name: str, spec: MigrationSpec) -> Manifest | None:
    body = spec.model_dump(mode="json", by_alias=True, exclude_defaults=True)
    manifest = {"apiVersion": API_VERSION, "kind": "CUDAMigration", "metadata": {"name": name}, "spec": body}
    try:
        valid_migration(manifest, name)
    except ValueError as error:
        raise PlanTooLarge(str(error)) from error
    return manifest


def _rivals(migration: CUDAMigration, members: Sequence[Member], inputs: PlanInput) -> Iterator[Finding]:
    others = [each for name, each in inputs.migrations.items() if name != migration.metadata.name]
    keys, is_new = {member.key for member in members}, not migration.metadata.creation_timestamp
    if not migration.status.finished_at and (found := overlap(migration, others, keys, as_newcomer=is_new)):
        yield warning(found.code, found.message, "This one is Blocked until that has ended or is deleted.")


def _exposures(members: Sequence[Member]) -> Iterator[Finding]:
    for member in members:
        change = [member.patch, member.edits.manifest() if member.edits else {}]
        if not member.state.is_skipped and Redactor().manifest(change) != change:
            yield warning(
                Code.SECRET_IN_OVERRIDE,
                f"{named(member.key)} has an override that spells out what may be a secret,"
                " so whoever reads the CUDAMigration sees it.",
                "Name only what changes, under the override's edits, or move the value to a Secret.",
            )


def _new_pool(request: PoolRequest, inputs: PlanInput) -> NewPool:
    how = recipe(request, inputs.snapshot.fleet, inputs.provider)
    return NewPool(**asdict(request), summary=request.summary, recipe=how)


def _stack(images: Sequence[ImageFacts], inputs: PlanInput) -> StackVersions:
    stack, fleet = inputs.stack, inputs.snapshot.fleet
    branches = (first_branch_for(image.main.cuda.value) for image in images if image.main.cuda)
    classes = (fleet.class_of(node) for node, resource in inputs.snapshot.usage.held if is_gpu(resource))
    live = {each.pool.name for each in classes if each}
    findings = stack_findings(stack, max(filter(None, branches), default=None), live, fleet)
    return StackVersions(**asdict(stack), findings=findings)


def _other_workloads(inputs: PlanInput) -> Iterator[OtherWorkload]:
    for owner, pods in sorted(inputs.workloads.items()):
        containers = [container for each in pods for container in each.pod.containers]
        images = {each.image for each in containers if each.is_vllm or "vllm" in each.image}
        if images and owner.kind != "VLLMDeployment":
            yield OtherWorkload(**asdict(owner), images=sorted(images))
