"""Reads the images of a plan, each as the deployment that would run it pulls it."""

from collections.abc import Iterable, Mapping, Sequence

from vllm_fleet.api.findings import Finding
from vllm_fleet.cli import terminal
from vllm_fleet.cli.errors import CommandError
from vllm_fleet.cli.image_lookups import look_up_all
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.registry.client import RegistrySettings
from vllm_fleet.cluster.records import Key
from vllm_fleet.compat.images.image import image_facts
from vllm_fleet.compat.images.reference import ImageReference
from vllm_fleet.manifests.revision import ImagePin
from vllm_fleet.migration.plan import image_request
from vllm_fleet.migration.rules import Change
from vllm_fleet.migration.runbook.routes import Destination, Targets, spelt
from vllm_fleet.migration.snapshot import ClusterSnapshot, DeploymentView
from vllm_fleet.workloads.image_request import ImageRequest
from vllm_fleet.workloads.node_fit import ImageLookup


async def look_up(
    kube: Kube, snapshot: ClusterSnapshot, requests: Mapping[Key, ImageRequest]
) -> dict[Key, Mapping[str, ImageLookup]]:
    settings = RegistrySettings.of(snapshot.policy.registries)
    found = await look_up_all(kube, settings, ((each.namespace, each) for each in requests.values()))
    return {key: found[each.namespace, each] for key, each in requests.items()}


def pulling(subject: DeploymentView, images: Iterable[str]) -> ImageRequest:
    return image_request(subject, Change({}, {})).with_images(images)


async def read_targets(
    kube: Kube,
    snapshot: ClusterSnapshot,
    deployments: Sequence[DeploymentView],
    main: ImageReference,
    rebuilt: Mapping[str, ImageReference],
) -> Targets:
    """The credentials of any one deployment will do to learn a digest."""
    names = {each: spelt(each, each.tag, each.digest) for each in (main, *rebuilt.values())}
    requests = {subject.key: pulling(subject, names.values()) for subject in deployments}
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
