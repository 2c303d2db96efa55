"""Gathers what `plan` needs, and has it sorted by the plan that the operator uses."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from vllm_fleet.api.findings import Finding
from vllm_fleet.api.migration import CUDAMigration
from vllm_fleet.cli import terminal
from vllm_fleet.cli.errors import CommandError
from vllm_fleet.cli.image_lookups import look_up_all
from vllm_fleet.cli.plan.cluster import read_gpu_stack, read_snapshot
from vllm_fleet.cli.workload_inventory import read_workloads
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.errors import Forbidden, NotFound
from vllm_fleet.clients.kube.resources import CUDA_MIGRATIONS
from vllm_fleet.clients.registry.client import RegistrySettings
from vllm_fleet.cluster.records import Key
from vllm_fleet.compat.images.image import image_facts
from vllm_fleet.compat.images.reference import ImageReference
from vllm_fleet.manifests.revision import ImagePin
from vllm_fleet.migration.plan import pulling
from vllm_fleet.migration.runbook.build import Plan, PlanInput, existing_plan, images_to_read, proposed_plan
from vllm_fleet.migration.runbook.proposal import as_if_copied, has_valid_image, propose, selected
from vllm_fleet.migration.runbook.routes import Destination, Targets, images_to_look_up, route_of
from vllm_fleet.migration.snapshot import ClusterSnapshot, DeploymentView
from vllm_fleet.util.text import some
from vllm_fleet.workloads.gpu_pod import ImageRequest
from vllm_fleet.workloads.node_fit import ImageLookup


async def read_inputs(
    kube: Kube, namespace: str | None, provider: str | None, mirror: str | None
) -> PlanInput:
    return PlanInput(
        snapshot=await read_snapshot(kube, namespace),
        migrations=await _migrations(kube),
        workloads=(await read_workloads(kube, namespace)).workloads(),
        stack=await read_gpu_stack(kube),
        today=datetime.now(UTC).date(),
        provider=provider,
        mirror=mirror,
    )


def stored_migration(inputs: PlanInput, name: str) -> CUDAMigration:
    found = inputs.migrations
    if name not in found:
        known = f"there is {some(sorted(found))}" if found else "--to IMAGE proposes one"
        raise CommandError(f"no CUDAMigration is named {name}; {known}")
    return found[name]


async def plan_new(
    kube: Kube,
    inputs: PlanInput,
    requested: CUDAMigration,
    target: ImageReference,
    rebuilt: Mapping[str, ImageReference],
) -> Plan:
    snapshot = inputs.snapshot
    views = list(filter(has_valid_image, selected(requested.spec, snapshot)))
    targets = await read_targets(kube, snapshot, views, target, rebuilt)
    current_images = await look_up(
        kube, snapshot, {s.key: pulling(s, images_to_look_up(s, targets)) for s in views}
    )
    routes = {view.key: route_of(view, targets, current_images[view.key]) for view in views}
    pods = {
        s.key: pulling(s, filter(None, [routes[s.key].to, s.stable.image if s.stable else None]))
        for s in views
    }
    lookups = as_if_copied(await look_up(kube, snapshot, pods), routes, targets)
    proposal = propose(requested.spec, routes, snapshot, lookups)
    return proposed_plan(requested.metadata.name, proposal, targets, lookups, inputs)


async def plan_existing(kube: Kube, inputs: PlanInput, migration: CUDAMigration) -> Plan:
    """A file's migration goes on from where the cluster's of that name stands."""
    snapshot = inputs.snapshot
    if live := inputs.migrations.get(migration.metadata.name):
        if live.spec.spec_changes != migration.spec.spec_changes:
            was = f"{live.metadata.name} has {live.spec.spec_changes}"
            raise CommandError(f"spec.specChanges cannot be changed, and the cluster's {was}")
        migration = live.model_copy(update={"spec": migration.spec})
    return existing_plan(
        migration, await look_up(kube, snapshot, images_to_read(migration, snapshot)), inputs
    )


async def look_up(
    kube: Kube, snapshot: ClusterSnapshot, requests: Mapping[Key, ImageRequest]
) -> dict[Key, Mapping[str, ImageLookup]]:
    settings = RegistrySettings.of(snapshot.policy.registries)
    found = await look_up_all(kube, settings, ((each.namespace, each) for each in requests.values()))
    return {key: found[each.namespace, each] for key, each in requests.items()}


async def read_targets(
    kube: Kube,
    snapshot: ClusterSnapshot,
    deployments: Sequence[DeploymentView],
    main: ImageReference,
    rebuilt: Mapping[str, ImageReference],
) -> Targets:
    """The credentials of any one deployment will do to learn a digest."""
    names = {each: each.at(each.tag, each.digest) for each in (main, *rebuilt.values())}
    requests = {view.key: pulling(view, names.values()) for view in deployments}
    anyone = {(kube.namespace, ""): ImageRequest(kube.namespace, tuple(names.values()))}
    found = (await look_up(kube, snapshot, requests or anyone)).values()

    def destination(reference: ImageReference) -> Destination:
        answers = [each[names[reference]] for each in found]
        return Destination(reference, next((a for a in answers if isinstance(a, ImagePin)), answers[0]))

    target = destination(main)
    if isinstance(failure := target.lookup, Finding):
        if not image_facts(main, None, policy=snapshot.policy).suffice_despite(failure.code):
            raise CommandError(str(failure))
        unpinned = "" if main.digest else ", and it is not pinned to a digest"
        terminal.warn(f"{failure.message} The plan rests on what is listed for the image's name{unpinned}.")
    return Targets(target, {old: destination(new) for old, new in rebuilt.items()})


async def _migrations(kube: Kube) -> dict[str, CUDAMigration]:
    try:
        found = await kube.list(CUDA_MIGRATIONS)
    except Forbidden:
        terminal.note("you may not list CUDAMigrations, so none that exists is taken into account")
        return {}
    except NotFound:
        terminal.note("the cluster lacks the CUDAMigration CRD: run `vllm-fleet crds | kubectl apply -f -`")
        return {}
    return {each["metadata"]["name"]: CUDAMigration.model_validate(each) for each in found}
