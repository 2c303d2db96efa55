"""Reads the images of a plan, each as the deployment that would run it pulls it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from vllm_fleet.api.findings import Finding
from vllm_fleet.cli import terminal
from vllm_fleet.cli.errors import CommandError
from vllm_fleet.cli.inputs.sightings import sight_all
from vllm_fleet.compat.image import image_facts
from vllm_fleet.compat.reference import ImageReference
from vllm_fleet.gating.prospects import Sighting
from vllm_fleet.gating.workloads import GpuContainer, GpuPod
from vllm_fleet.kube.client import Kube
from vllm_fleet.manifests.revision import ImagePin
from vllm_fleet.migration.estate import Estate, Key, Subject
from vllm_fleet.migration.plan import lookups
from vllm_fleet.migration.rules import Change
from vllm_fleet.migration.runbook.routes import Destination, Targets, spelt
from vllm_fleet.registry.client import RegistrySettings


async def sight(kube: Kube, estate: Estate, pods: Mapping[Key, GpuPod]) -> dict[Key, Mapping[str, Sighting]]:
    settings = RegistrySettings.of(estate.policy.registries)
    seen = await sight_all(kube, settings, ((key[0], pod) for key, pod in pods.items()))
    return {key: seen[key[0], pod] for key, pod in pods.items()}


def pulling(subject: Subject, images: Iterable[str]) -> GpuPod:
    return replace(lookups(subject, Change({}, {})), containers=tuple(map(GpuContainer, images)))


async def read_targets(
    kube: Kube,
    estate: Estate,
    subjects: Sequence[Subject],
    main: ImageReference,
    rebuilt: Mapping[str, ImageReference],
) -> Targets:
    """The credentials of any one deployment will do to learn a digest."""
    names = {each: spelt(each, each.tag, each.digest) for each in (main, *rebuilt.values())}
    pods = {subject.key: pulling(subject, names.values()) for subject in subjects}
    anyone = {(kube.namespace, ""): GpuPod(tuple(map(GpuContainer, names.values())), ())}
    seen = (await sight(kube, estate, pods or anyone)).values()

    def destination(reference: ImageReference) -> Destination:
        answers = [each[names[reference]] for each in seen]
        return Destination(reference, next((a for a in answers if isinstance(a, ImagePin)), answers[0]))

    target = destination(main)
    if isinstance(failure := target.sighting, Finding):
        if not image_facts(main, None, policy=estate.policy).suffice_despite(failure.code):
            raise CommandError(str(failure))
        unpinned = "" if main.digest else ", and it is not pinned to a digest"
        terminal.warn(f"{failure.message} The plan rests on what is listed for the image's name{unpinned}.")
    return Targets(target, {old: destination(new) for old, new in rebuilt.items()})
