"""Finds out what an image was built for."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding, warning
from vllm_fleet.api.policy import DeclaredFacts
from vllm_fleet.cli.cluster import Cluster
from vllm_fleet.cli.errors import CommandError
from vllm_fleet.cli.image_lookups import keychain_for
from vllm_fleet.clients.registry.client import RegistryClient, RegistrySettings
from vllm_fleet.clients.registry.resolver import ImageResolver
from vllm_fleet.compat.images.image import ImageFacts
from vllm_fleet.compat.images.reference import ImageReference
from vllm_fleet.manifests.revision import ImagePin
from vllm_fleet.workloads.gpu_pod import ImageRequest
from vllm_fleet.workloads.manifest_workload import ManifestWorkload

if TYPE_CHECKING:
    from vllm_fleet.inspection.checks.report import Inspection


@dataclass(frozen=True)
class Image:
    reference: ImageReference
    pin: ImagePin
    facts: ImageFacts
    findings: tuple[Finding, ...] = ()
    unread: Finding | None = None
    """Why the registry said nothing of it."""
    inspections: "Mapping[str, Inspection]" = field(default_factory=dict)
    """By CPU architecture, with --deep."""


@dataclass(frozen=True)
class ImageReader:
    cluster: Cluster
    registry: RegistryClient
    saved: ImagePin | None = None
    """From --image-config. It stands in for the registry."""

    async def read(
        self,
        reference: ImageReference,
        workload: ManifestWorkload | None = None,
        *,
        may_be_unknown: bool = False,
    ) -> Image:
        declared = workload.spec.compatibility.image_facts if workload and workload.spec else None
        result = self.saved or await self._resolve(str(reference), workload)
        if isinstance(result, ImagePin):
            return self._image(reference, result, declared)
        image = self._image(reference, ImagePin(digest=reference.digest), declared, _not_pinned(result))
        if may_be_unknown or image.facts.suffice_despite(result.code):
            return replace(image, unread=result)
        raise CommandError(f"{result.message} {_fix(result, workload)}")

    async def _resolve(self, image: str, workload: ManifestWorkload | None) -> ImagePin | Finding:
        resolver = ImageResolver(self.registry, lambda _: keychain_for(workload, self.cluster.kube))
        settings = RegistrySettings.of(self.cluster.policy.registries)
        request = ImageRequest((workload and workload.namespace) or "", (image,))
        return (await resolver.resolve(request, settings))[image]

    def _image(
        self, reference: ImageReference, pin: ImagePin, declared: DeclaredFacts | None, *findings: Finding
    ) -> Image:
        pin = pin.model_copy(update={"declared": declared})
        return Image(reference, pin, pin.facts(reference, self.cluster.policy), findings)


def _not_pinned(failure: Finding) -> Finding:
    return warning(
        Code.IMAGE_NOT_PINNED,
        "The image was not read, so the verdict rests on what is listed for its name. " + failure.message,
        failure.fix,
    )


def _fix(failure: Finding, workload: ManifestWorkload | None) -> str:
    if failure.code == Code.IMAGE_ACCESS_DENIED and workload is None:
        return "Check the image's name. If it is private, run `docker login` or pass --image-config."
    if failure.code == Code.REGISTRY_UNAVAILABLE:
        return f"{failure.fix} --image-config FILE needs no registry."
    return failure.fix
