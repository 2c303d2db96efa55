"""The digests that served before the migration, and whether a rollback could still pull them."""

from collections import defaultdict
from collections.abc import Mapping

from vllm_fleet.api.base import Model
from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.migration_status import MemberRevision
from vllm_fleet.cluster.records import Key
from vllm_fleet.compat.images.reference import ImageReference
from vllm_fleet.migration.plan import ImageLookups
from vllm_fleet.migration.runbook.routes import copy_command, is_public, lasting_tag
from vllm_fleet.migration.snapshot import named

EXAMPLE_MIRROR = "registry.example.com"


class RollbackImage(Model):
    image: str
    digest: str | None
    deployments: list[str]
    pullable: bool | None
    """With each deployment's own credentials. None if the registry did not answer, or there is no digest."""
    problem: str | None
    mirror_command: str | None
    """Set where the image is not in the user's own registry."""


def pinned_image(side: MemberRevision) -> str | None:
    """None for a deployment that has never served."""
    if side.revision is None:
        return None
    return ImageReference.parse(side.image).pinned(side.digest) if side.digest else side.image


def rollback_images(
    before: Mapping[Key, MemberRevision], lookups: ImageLookups, mirror: str | None
) -> list[RollbackImage]:
    """`mirror` is the user's own registry. Without it, any but the big public ones counts as theirs."""
    users: dict[str, list[Key]] = defaultdict(list)
    for key, side in before.items():
        if image := pinned_image(side):
            users[image].append(key)
    return [_rollback_image(image, keys, lookups, mirror) for image, keys in sorted(users.items())]


def _rollback_image(image: str, users: list[Key], lookups: ImageLookups, mirror: str | None) -> RollbackImage:
    reference = ImageReference.parse(image)
    answers = (lookups.get(key, {}).get(image) for key in users)
    failure = next((answer for answer in answers if isinstance(answer, Finding)), None)
    problem = str(failure) if failure else None if reference.digest else "It is not pinned to a digest."
    is_gone = failure is not None and failure.code in (Code.IMAGE_NOT_FOUND, Code.IMAGE_ACCESS_DENIED)
    return RollbackImage(
        image=image,
        digest=reference.digest,
        deployments=[named(key) for key in users],
        pullable=False if is_gone else None if problem else True,
        problem=problem,
        mirror_command=None if is_gone else _mirror_command(reference, mirror),
    )


def _mirror_command(reference: ImageReference, mirror: str | None) -> str | None:
    is_own = reference.registry == mirror.partition("/")[0].lower() if mirror else not is_public(reference)
    if is_own or reference.digest is None:
        return None
    copy = f"{mirror or EXAMPLE_MIRROR}/{reference.repository}:{lasting_tag(reference.tag, reference.digest)}"
    return copy_command(reference.at(digest=reference.digest), copy)
