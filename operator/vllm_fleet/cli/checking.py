"""Gathers what `check` needs, and has it judged."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from vllm_fleet.cli import terminal
from vllm_fleet.cli.errors import CommandError
from vllm_fleet.cli.gate_check import as_the_gate
from vllm_fleet.cli.inputs.cluster import Cluster, ClusterSource
from vllm_fleet.cli.inputs.image_config import read_image_config
from vllm_fleet.cli.inputs.images import ImageReader
from vllm_fleet.cli.inputs.manifests import Manifests
from vllm_fleet.cli.inputs.models import ModelReader
from vllm_fleet.cli.inputs.workloads import ManifestWorkload
from vllm_fleet.cli.judging import CheckResult, judge_image, judge_workload
from vllm_fleet.cli.learned import with_lessons
from vllm_fleet.cli.model_checks import with_model
from vllm_fleet.clients.hub.client import HubClient
from vllm_fleet.clients.registry.client import RegistryClient
from vllm_fleet.compat.images.image import ANY_CPU
from vllm_fleet.compat.images.reference import ImageReference, InvalidReference
from vllm_fleet.compat.models.settings import NO_SETTINGS, Settings
from vllm_fleet.compat.models.source import ModelRequest
from vllm_fleet.manifests.revision import ImagePin

if TYPE_CHECKING:
    from vllm_fleet.cli.inputs.layers import LayerReader


async def check_image(
    name: str,
    config_file: str | None,
    source: ClusterSource,
    env: Mapping[str, str],
    launch: ModelRequest,
    layers: "LayerReader | None" = None,
) -> CheckResult:
    try:
        reference = ImageReference.parse(name)
    except InvalidReference as error:
        raise CommandError(str(error)) from error
    saved = None if config_file is None else read_image_config(config_file, reference)
    async with source.open() as cluster, RegistryClient() as registry, HubClient() as hub:
        _note_unsaved_platforms(saved, cluster)
        image = await ImageReader(cluster, registry, saved).read(reference)
        if layers:
            image = await layers.inspected(image, [launch.settings], cluster)
        facts = image.facts.run_with(env).started_with(launch.settings)
        answer = judge_image(replace(image, facts=facts), cluster)
        answer = with_model(answer, launch.settings, await ModelReader(hub).read(launch, is_a_pod=False))
        answer = _with_inspections(answer, cluster) if layers else answer
        return (await with_lessons([answer], cluster))[0]


async def check_manifests(
    manifests: Manifests,
    config_file: str | None,
    source: ClusterSource,
    layers: "LayerReader | None" = None,
    *,
    as_gate: bool,
) -> list[CheckResult]:
    references = {image for workload in manifests.workloads for image in workload.images}
    if not references:
        terminal.note(
            "there is nothing to judge: no VLLMDeployment, and no pod with an image and an NVIDIA GPU"
        )
        return []
    if config_file is not None and len(references) > 1:
        raise CommandError(f"--image-config describes one image, and the manifests use {len(references)}")
    saved = None if config_file is None else read_image_config(config_file, references.pop())
    answers = []
    async with source.open(manifests.policy) as cluster, RegistryClient() as registry, HubClient() as hub:
        _note_unsaved_platforms(saved, cluster)
        reader, models = ImageReader(cluster, registry, saved), ModelReader(hub)
        for workload in manifests.workloads:
            if cluster.kube and not workload.namespace:
                workload = replace(workload, namespace=cluster.kube.namespace)
            is_gated = as_gate and workload.spec is None
            images = [await reader.read(each, workload, may_be_unknown=is_gated) for each in workload.images]
            if layers:
                images = [
                    await layers.inspected(each, _uses(workload, each.reference), cluster, workload)
                    for each in images
                ]
            answer = judge_workload(workload, images, cluster)
            if is_gated:
                answer = as_the_gate(answer, cluster)
            elif launch := workload.launch:
                answer = with_model(answer, launch.settings, await models.read(launch, is_a_pod=True))
            answers.append(_with_inspections(answer, cluster) if layers else answer)
        return await with_lessons(answers, cluster)


def _uses(workload: ManifestWorkload, image: ImageReference) -> list[Settings]:
    """The settings of each container that runs the image."""
    if workload.spec:
        return [workload.launch.settings if workload.launch else NO_SETTINGS]
    containers = workload.gpu_pod.containers if workload.gpu_pod else ()
    return [each.settings for each in containers if ImageReference.parse(each.image) == image]


def _with_inspections(answer: CheckResult, cluster: Cluster) -> CheckResult:
    from vllm_fleet.inspection.checks.features import is_settled_by_inspection

    return replace(
        answer,
        groups=[replace(g, eligible=g.eligible and not answer.has_broken_image) for g in answer.groups],
        model_findings=[each for each in answer.model_findings if not is_settled_by_inspection(each)],
        has_cluster=not cluster.is_absent,
    )


def _note_unsaved_platforms(saved: ImagePin | None, cluster: Cluster) -> None:
    """The tools print one platform unless asked, which makes an image look as if it had no other."""
    if saved and saved.env and ANY_CPU not in saved.env:
        present = {node_class.facts.cpu for node_class in cluster.fleet.classes if node_class.facts.cpu}
        for cpu in sorted(present - saved.env.keys()):
            terminal.note(f"if the image has a {cpu} build, append `crane config --platform linux/{cpu}`")
