"""Finds out what an image was built for."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding, Severity
from vllm_fleet.api.policy import DeclaredFacts
from vllm_fleet.cli.errors import CommandError
from vllm_fleet.cli.inputs.cluster import Cluster
from vllm_fleet.cli.inputs.credentials import keychain_for
from vllm_fleet.cli.inputs.workloads import ManifestWorkload
from vllm_fleet.clients.registry.client import RegistryClient, RegistrySettings
from vllm_fleet.clients.registry.errors import ImageAccessDenied, RegistryError, RegistryUnavailable
from vllm_fleet.compat.images.image import ImageFacts, image_facts, telling_env
from vllm_fleet.compat.images.reference import ImageReference
from vllm_fleet.manifests.revision import ImagePin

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
        try:
            return self._image(reference, self.saved or await self._resolve(reference, workload), declared)
        except RegistryError as error:
            image = self._image(reference, ImagePin(digest=reference.digest), declared, _not_pinned(error))
            if may_be_unknown or image.facts.suffice_despite(error.code):
                return replace(image, unread=Finding(code=error.code, message=f"{error}.", fix=error.fix))
            raise CommandError(f"{error}. {_fix(error, workload)}") from error

    async def _resolve(self, reference: ImageReference, workload: ManifestWorkload | None) -> ImagePin:
        settings = RegistrySettings.of(self.cluster.policy.registries)
        keychain = await keychain_for(workload, self.cluster.kube)
        resolved = await self.registry.resolve(reference, keychain, settings)
        return ImagePin(digest=resolved.digest, env=telling_env(resolved.configs))

    def _image(
        self, reference: ImageReference, pin: ImagePin, declared: DeclaredFacts | None, *findings: Finding
    ) -> Image:
        policy = self.cluster.policy
        facts = image_facts(reference, pin.env, declared=declared, policy=policy, digest=pin.digest)
        return Image(reference, pin.model_copy(update={"declared": declared}), facts, findings)


def _not_pinned(error: RegistryError) -> Finding:
    return Finding(
        code=Code.IMAGE_NOT_PINNED,
        severity=Severity.WARNING,
        message=f"The image was not read, so the verdict rests on what is listed for its name. {error}.",
        fix=error.fix,
    )


def _fix(error: RegistryError, workload: ManifestWorkload | None) -> str:
    if isinstance(error, ImageAccessDenied) and workload is None:
        return "Check the image's name. If it is private, run `docker login` or pass --image-config."
    if isinstance(error, RegistryUnavailable):
        return f"{error.fix} --image-config FILE needs no registry."
    return error.fix
