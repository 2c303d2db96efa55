"""Reads the images of a plan, each as the deployment that would run it pulls it."""

from collections.abc import Iterable, Mapping, Sequence

from vllm_fleet.api.findings import Finding
from vllm_fleet.cli import terminal
from vllm_fleet.cli.errors import CommandError
from vllm_fleet.cli.inputs.image_lookups import sight_all
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.registry.client import RegistrySettings
from vllm_fleet.compat.images.image import image_facts
from vllm_fleet.compat.images.reference import ImageReference
from vllm_fleet.manifests.revision import ImagePin
from vllm_fleet.migration.plan import lookups
from vllm_fleet.migration.rules import Change
from vllm_fleet.migration.runbook.routes import Destination, Targets, spelt
from vllm_fleet.migration.snapshot import ClusterSnapshot, DeploymentView, Key
from vllm_fleet.workloads.image_request import ImageRequest
from vllm_fleet.workloads.node_fit import Sighting


async def sight(
    kube: Kube, snapshot: ClusterSnapshot, requests: Mapping[Key, ImageRequest]
) -> dict[Key, Mapping[str, Sighting]]:
    settings = RegistrySettings.of(snapshot.policy.registries)
    found = await sight_all(kube, settings, ((each.namespace, each) for each in requests.values()))
    return {key: found[each.namespace, each] for key, each in requests.items()}


def pulling(subject: DeploymentView, images: Iterable[str]) -> ImageRequest:
    return lookups(subject, Change({}, {})).with_images(images)


async def read_targets(
    kube: Kube,
    snapshot: ClusterSnapshot,
    subjects: Sequence[DeploymentView],
    main: ImageReference,
    rebuilt: Mapping[str, ImageReference],
) -> Targets:
    """The credentials of any one deployment will do to learn a digest."""
    names = {each: spelt(each, each.tag, each.digest) for each in (main, *rebuilt.values())}
    requests = {subject.key: pulling(subject, names.values()) for subject in subjects}
    anyone = {(kube.namespace, ""): ImageRequest(kube.namespace, tuple(names.values()))}
    found = (await sight(kube, snapshot, requests or anyone)).values()

    def destination(reference: ImageReference) -> Destination:
        answers = [each[names[reference]] for each in found]
        return Destination(reference, next((a for a in answers if isinstance(a, ImagePin)), answers[0]))

    target = destination(main)
    if isinstance(failure := target.sighting, Finding):
        if not image_facts(main, None, policy=snapshot.policy).suffice_despite(failure.code):
            raise CommandError(str(failure))
        unpinned = "" if main.digest else ", and it is not pinned to a digest"
        terminal.warn(f"{failure.message} The plan rests on what is listed for the image's name{unpinned}.")
    return Targets(target, {old: destination(new) for old, new in rebuilt.items()})
