"""What a VLLMDeployment says of its own image."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from pydantic import ValidationError

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.policy import DeclaredFacts
from vllm_fleet.compat.images.reference import ImageReference, InvalidReference
from vllm_fleet.manifests.revision import ImagePin
from vllm_fleet.workloads.node_fit import ImageLookup, ImageLookups


@dataclass(frozen=True)
class Declaration:
    image: str
    facts: DeclaredFacts

    @classmethod
    def of(cls, deployment: Manifest) -> Self | None:
        spec = deployment.get("spec") or {}
        facts = (spec.get("compatibility") or {}).get("imageFacts")
        with suppress(ValidationError):
            return cls(spec.get("image", ""), DeclaredFacts.model_validate(facts))
        return None

    def added_to(self, seen: ImageLookups) -> ImageLookups:
        """In a rollout, some pods run an earlier image, of which it says nothing."""
        return {image: self._added(each) if self._is_about(image) else each for image, each in seen.items()}

    def _added(self, lookup: ImageLookup) -> ImagePin:
        pin = lookup if isinstance(lookup, ImagePin) else ImagePin()
        return pin.model_copy(update={"declared": self.facts})

    def _is_about(self, image: str) -> bool:
        try:
            ours, theirs = ImageReference.parse(self.image), ImageReference.parse(image)
        except InvalidReference:
            return False
        return (ours.name, ours.tag) == (theirs.name, theirs.tag) and ours.digest in (None, theirs.digest)
