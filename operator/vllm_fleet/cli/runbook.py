"""Puts the steps of the runbook together into one plan."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import date

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.findings import Finding, Severity
from vllm_fleet.api.migration import CUDAMigration, MigrationSpec
from vllm_fleet.api.migration_status import Member, State
from vllm_fleet.api.names import API_VERSION
from vllm_fleet.cli.errors import CommandError
from vllm_fleet.cli.inputs.pods import GpuPod
from vllm_fleet.cli.inputs.validation import valid_migration
from vllm_fleet.cli.reports.discretion import Discretion
from vllm_fleet.cli.reports.inventory import Inventory, take_inventory
from vllm_fleet.cli.reports.plan import NewPool, OtherWorkload, Plan, StackVersions
from vllm_fleet.compat.image import ImageFacts, image_facts
from vllm_fleet.compat.tables import first_branch_for
from vllm_fleet.compat.usage import is_gpu
from vllm_fleet.gating import audit_census
from vllm_fleet.gating.owners import Owner
from vllm_fleet.manifests.revision import ImagePin
from vllm_fleet.migration.estate import Estate, named
from vllm_fleet.migration.plan import Item, Sightings, plan, unmatched
from vllm_fleet.migration.runbook.commits import commits
from vllm_fleet.migration.runbook.entries import Entry, member_entry, outsider_entry, started_entry
from vllm_fleet.migration.runbook.gpu_stack import GpuStack, stack_findings
from vllm_fleet.migration.runbook.hardware import dead_ends
from vllm_fleet.migration.runbook.new_pool import PoolRequest, pool_requests
from vllm_fleet.migration.runbook.proposal import Proposal, selected
from vllm_fleet.migration.runbook.providers import recipe
from vllm_fleet.migration.runbook.routes import Targets, unused
from vllm_fleet.migration.runbook.way_back import ways_back
from vllm_fleet.migration.situation import overlap, started_keys, too_many

_WANTING_NOTHING = (State.READY, State.PINNED, State.MOVING, State.MOVED)


@dataclass(frozen=True)
class Surroundings:
    estate: Estate
    migrations: Mapping[str, CUDAMigration]
    workloads: Mapping[Owner, Sequence[audit_census.Subject]]
    stack: GpuStack
    today: date
    provider: str | None = None
    mirror: str | None = None


def proposed_plan(
    name: str, proposal: Proposal, targets: Targets, sightings: Sightings, around: Surroundings
) -> Plan:
    spec, estate, today = proposal.spec, around.estate, around.today
    items = list(plan(spec, estate, sightings)) if spec.images else []
    members, subjects = [item.member for item in items], selected(spec, estate)
    entries = {item.subject.key: member_entry(item, proposal, estate, today) for item in items}
    everyone = [entries.get(s.key) or outsider_entry(s, proposal, targets, estate, today) for s in subjects]
    findings = list(unmatched(spec, estate, members))
    for pattern in unused(targets, [estate.subjects[key] for key in proposal.routes]):
        findings.append(_warning("MatchesNothing", f"--image {pattern} is not in use.", "Correct it."))
    if name in around.migrations:
        findings.append(_warning("NameTaken", f"The CUDAMigration {name} exists.", "Choose another --name."))
    main = targets.main
    env = main.sighting.env if isinstance(main.sighting, ImagePin) else None
    image = image_facts(main.reference, env, policy=estate.policy, digest=main.digest)
    migration = CUDAMigration.model_validate({"metadata": {"name": name}, "spec": spec})
    report = _plan(migration, everyone, items, members, findings, [image], sightings, around)
    routes = (proposal.routes[m.key] for m in members if m.state is not State.PINNED)
    copies = sorted({route.copy for route in routes if route.copy})
    manifest = _manifest(name, spec) if members else None
    return report.model_copy(update={"target": main.image, "copies": copies, "migration": manifest})


def existing_plan(migration: CUDAMigration, sightings: Sightings, around: Surroundings) -> Plan:
    spec, status, estate = migration.spec, migration.status, around.estate
    is_over = status.finished_at is not None
    items = [] if is_over else list(plan(spec, estate, sightings, started_keys(migration)))
    recorded = [member for member in status.deployments if is_over or member.state.has_started]
    members = [*recorded, *(item.member for item in items)]
    entries = [*map(started_entry, recorded)]
    entries += [member_entry(item, Proposal(spec), estate, around.today) for item in items]
    findings = list(status.findings if is_over else unmatched(spec, estate, members))
    images = [item.assessment.target.demand.image for item in items if item.assessment.target]
    report = _plan(migration, entries, items, members, findings, images, sightings, around)
    return report.model_copy(update={"migration": _manifest(migration.metadata.name, spec)})


def _plan(
    migration: CUDAMigration,
    entries: list[Entry],
    items: Sequence[Item],
    members: Sequence[Member],
    findings: Sequence[Finding],
    images: Sequence[ImageFacts],
    sightings: Sightings,
    around: Surroundings,
) -> Plan:
    estate, name = around.estate, migration.metadata.name
    keys = ((entry.namespace, entry.name) for entry in entries)
    before = {key: entry.before for key, entry in zip(keys, entries, strict=True) if key in estate.subjects}
    excess = too_many(len(members))
    return Plan(
        name=name,
        target=None,
        ready=bool(entries) and not excess and all(entry.state in _WANTING_NOTHING for entry in entries),
        deployments=entries,
        findings=[
            *findings,
            *filter(None, [excess]),
            *_rivals(migration, members, around),
            *_exposures(members),
        ],
        inventory=_inventory(estate),
        gpu_stack=_stack(images, around),
        way_back=ways_back(before, sightings, around.mirror),
        dead_ends=dead_ends(dict.fromkeys(images), estate.fleet),
        new_pools=[_new_pool(request, around) for request in pool_requests(items, estate)],
        copies=[],
        other_workloads=list(_other_workloads(around)),
        commits=list(commits(migration, members, estate)),
        migration=None,
    )


def _manifest(name: str, spec: MigrationSpec) -> Manifest | None:
    body = spec.model_dump(mode="json", by_alias=True, exclude_defaults=True)
    manifest = {"apiVersion": API_VERSION, "kind": "CUDAMigration", "metadata": {"name": name}, "spec": body}
    try:
        valid_migration(manifest, name)
    except ValueError as error:
        raise CommandError(
            f"one CUDAMigration cannot hold this ({error}); narrow it with -n or -l"
        ) from error
    return manifest


def _rivals(migration: CUDAMigration, members: Sequence[Member], around: Surroundings) -> Iterator[Finding]:
    others = [each for name, each in around.migrations.items() if name != migration.metadata.name]
    keys, is_new = {member.key for member in members}, not migration.metadata.creation_timestamp
    if not migration.status.finished_at and (found := overlap(migration, others, keys, as_newcomer=is_new)):
        yield _warning(found.code, found.message, "This one is Blocked until that has ended or is deleted.")


def _exposures(members: Sequence[Member]) -> Iterator[Finding]:
    """A list is replaced whole, so a change to one variable carries the others along."""
    for member in members:
        if not member.state.is_skipped and Discretion().patch(member.patch) != member.patch:
            yield _warning(
                "SecretInOverride",
                f"{named(member.key)} spells out a secret in a list that the migration replaces,"
                " so whoever reads the CUDAMigration sees it.",
                "Move it to a Secret, and plan again.",
            )


def _inventory(estate: Estate) -> Inventory:
    held = [
        GpuPod(Owner("", "", ""), node, {resource: count})
        for (node, resource), count in estate.usage.held.items()
        if is_gpu(resource)
    ]
    inventory = take_inventory(estate.fleet, held, None)
    pools = [pool.model_copy(update={"workloads": None}) for pool in inventory.pools]
    return inventory.model_copy(update={"pools": pools})


def _new_pool(request: PoolRequest, around: Surroundings) -> NewPool:
    how = recipe(request, around.estate.fleet, around.provider)
    return NewPool(**asdict(request), summary=request.summary, recipe=how)


def _stack(images: Sequence[ImageFacts], around: Surroundings) -> StackVersions:
    stack, fleet = around.stack, around.estate.fleet
    branches = (first_branch_for(image.main.cuda.value) for image in images if image.main.cuda)
    classes = (fleet.class_of(node) for node, resource in around.estate.usage.held if is_gpu(resource))
    live = {each.pool.name for each in classes if each}
    findings = stack_findings(stack, max(filter(None, branches), default=None), live, fleet)
    return StackVersions(**asdict(stack), findings=findings)


def _other_workloads(around: Surroundings) -> Iterator[OtherWorkload]:
    for owner, subjects in sorted(around.workloads.items()):
        containers = [container for subject in subjects for container in subject.pod.containers]
        images = {each.image for each in containers if each.is_vllm or "vllm" in each.image}
        if images and owner.kind != "VLLMDeployment":
            yield OtherWorkload(**asdict(owner), images=sorted(images))


def _warning(code: str, message: str, fix: str) -> Finding:
    return Finding(code=code, severity=Severity.WARNING, message=message, fix=fix)
