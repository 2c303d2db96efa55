"""The digests that serve today, and whether a rollback could still pull them."""

from collections import defaultdict
from collections.abc import Iterable

from vllm_fleet.api.base import Model
from vllm_fleet.api.findings import Finding
from vllm_fleet.compat.reference import ImageReference
from vllm_fleet.migration.estate import Subject, named
from vllm_fleet.migration.plan import Sightings
from vllm_fleet.migration.runbook.routes import copy_command, is_public, lasting_tag, spelt

EXAMPLE_MIRROR = "registry.example.com"


class WayBack(Model):
    image: str
    digest: str | None
    deployments: list[str]
    pullable: bool | None
    """With each deployment's own credentials. None if the registry did not answer, or there is no digest."""
    problem: str | None
    mirror_command: str | None
    """Set where the image is not in the user's own registry."""


def ways_back(subjects: Iterable[Subject], sightings: Sightings, mirror: str | None) -> list[WayBack]:
    """`mirror` is the user's own registry. Without it, any but the big public ones counts as theirs."""
    users: dict[str, list[Subject]] = defaultdict(list)
    for subject in subjects:
        if subject.stable:
            users[subject.stable.image].append(subject)
    return [_way_back(image, each, sightings, mirror) for image, each in sorted(users.items())]


def _way_back(image: str, users: list[Subject], sightings: Sightings, mirror: str | None) -> WayBack:
    reference = ImageReference.parse(image)
    answers = (sightings.get(subject.key, {}).get(image) for subject in users)
    failure = next((answer for answer in answers if isinstance(answer, Finding)), None)
    problem = str(failure) if failure else None if reference.digest else "It is not pinned to a digest."
    is_gone = failure is not None and failure.code in ("ImageNotFound", "ImageAccessDenied")
    return WayBack(
        image=image,
        digest=reference.digest,
        deployments=[named(subject.key) for subject in users],
        pullable=False if is_gone else None if problem else True,
        problem=problem,
        mirror_command=None if is_gone else _mirror_command(reference, mirror),
    )


def _mirror_command(reference: ImageReference, mirror: str | None) -> str | None:
    is_own = reference.registry == mirror.partition("/")[0].lower() if mirror else not is_public(reference)
    if is_own or reference.digest is None:
        return None
    copy = f"{mirror or EXAMPLE_MIRROR}/{reference.repository}:{lasting_tag(reference.tag, reference.digest)}"
    return copy_command(spelt(reference, digest=reference.digest), copy)
