"""Which image takes the place of each one in use: the target, its copy on a mirror, or a rebuilt one."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from vllm_fleet.api.codes import Code
from vllm_fleet.compat.images.reference import DOCKER_HUB, ImageReference, short_digest
from vllm_fleet.compat.tables import release_of
from vllm_fleet.manifests.revision import ImagePin
from vllm_fleet.migration.snapshot import DeploymentView
from vllm_fleet.workloads.node_fit import ImageLookup, ImageLookups

_OFFICIAL = "/vllm/vllm-openai"
_PUBLIC = (DOCKER_HUB, "ghcr.io", "nvcr.io", "public.ecr.aws", "quay.io", "registry.k8s.io")


@dataclass(frozen=True)
class Destination:
    reference: ImageReference
    lookup: ImageLookup

    @property
    def digest(self) -> str | None:
        return self.reference.digest or (self.lookup.digest if isinstance(self.lookup, ImagePin) else None)

    @property
    def image(self) -> str:
        return self.reference.at(self.reference.tag, self.digest)


@dataclass(frozen=True)
class Targets:
    main: Destination
    rebuilt: Mapping[str, Destination]
    """By a pattern for the image that each replaces. The first match wins."""


@dataclass(frozen=True)
class ImageRoute:
    source: str
    """A pattern for the reference in use, and no other tag."""
    to: str | None
    """None for a custom image that nobody has rebuilt."""
    copy: str | None = None
    """The command that puts `to` on its mirror, if it is not there yet."""


def is_public(reference: ImageReference) -> bool:
    return reference.registry in _PUBLIC


def copy_command(source: str, destination: str) -> str:
    """crane copies every platform, and so keeps the digest. docker pull and push do not."""
    return shlex.join(["crane", "copy", source, destination])


def lasting_tag(tag: str | None, digest: str) -> str:
    """Registries collect untagged images, and the next copy would take over a tag such as `latest`."""
    return tag if tag and release_of(tag) else f"{(tag or 'kept')[:100]}-{short_digest(digest)}"


def images_to_look_up(view: DeploymentView, targets: Targets) -> list[str]:
    """The images to look up before `route_of` can tell a mirror from a custom build."""
    old, main = ImageReference.parse(view.serving.image), targets.main
    if old.name == main.reference.name or old.registry == DOCKER_HUB or _rebuilt(view, targets):
        return []
    asked = [old.at(digest=main.digest)] if main.digest else []
    asked += [old.at(main.reference.tag)] if main.reference.tag else []
    if view.digest and not _is_named_official(old):
        asked.append(main.reference.at(digest=view.digest))
    return asked


def route_of(view: DeploymentView, targets: Targets, seen: ImageLookups) -> ImageRoute:
    old, main = ImageReference.parse(view.serving.image), targets.main
    source = old.at(old.tag or (None if old.digest else "latest"), old.digest)
    if rebuilt := _rebuilt(view, targets):
        return ImageRoute(source, rebuilt.image)
    for each in (main, *targets.rebuilt.values()):
        if each.digest and view.digest == each.digest:
            return ImageRoute(source, old.at(old.tag, each.digest))
    if old.name == main.reference.name:
        return ImageRoute(source, None if _is_own_build(old, main.reference) else main.image)
    is_same_line = _is_copy(view, old, main, seen)
    if not (is_same_line or _is_named_official(old)):
        return ImageRoute(source, None)
    # Nobody can push to vLLM's own repository, and a custom target does not belong in its mirror.
    is_mirrored = is_same_line or _is_named_official(main.reference)
    if old.registry == DOCKER_HUB or not is_mirrored:
        return ImageRoute(source, main.image)
    return _on_mirror(source, old, main, seen)


def unused(targets: Targets, views: Sequence[DeploymentView]) -> list[str]:
    """The patterns of rebuilt images that replace nothing."""
    return [old for old in targets.rebuilt if not any(_matches(view, old) for view in views)]


def _on_mirror(source: str, old: ImageReference, main: Destination, seen: ImageLookups) -> ImageRoute:
    tag, digest = main.reference.tag, main.digest
    if digest is None:
        return ImageRoute(source, old.at(tag))
    wanted, by_digest = old.at(tag, digest), seen.get(old.at(digest=digest))
    if by_digest is None or isinstance(by_digest, ImagePin) or by_digest.code != Code.IMAGE_NOT_FOUND:
        return ImageRoute(source, wanted)
    by_tag = seen.get(old.at(tag)) if tag and release_of(tag) else None
    if isinstance(by_tag, ImagePin) and _has_some_platforms(by_tag, main.lookup):
        return ImageRoute(source, old.at(tag, by_tag.digest))
    return ImageRoute(source, wanted, copy_command(main.image, old.at(lasting_tag(tag, digest))))


def _has_some_platforms(copy: ImagePin, original: ImageLookup) -> bool:
    """A copy of one platform has another digest."""
    whole = original.env or {} if isinstance(original, ImagePin) else {}
    return bool(copy.env) and all(whole.get(cpu) == env for cpu, env in (copy.env or {}).items())


def _is_copy(view: DeploymentView, old: ImageReference, main: Destination, seen: ImageLookups) -> bool:
    """By digest. An image's own stamp proves nothing, since one that is built on it inherits that."""
    if view.digest and isinstance(seen.get(main.reference.at(digest=view.digest)), ImagePin):
        return True
    holds_target = main.digest and isinstance(seen.get(old.at(digest=main.digest)), ImagePin)
    return bool(holds_target and old.tag and release_of(old.tag))


def _is_named_official(reference: ImageReference) -> bool:
    tag = reference.tag or "latest"
    is_official_tag = tag == "latest" or tag.startswith("nightly") or release_of(tag) is not None
    is_vouched_for = is_official_tag or reference.registry == DOCKER_HUB
    return f"/{reference.repository}".endswith(_OFFICIAL) and is_vouched_for


def _is_own_build(old: ImageReference, target: ImageReference) -> bool:
    """Such as v0.32.0-patched, kept beside the official tags on a mirror."""
    extends_release = re.match(r"v[0-9]+\.[0-9]+\.[0-9]+-", old.tag or "") is not None
    return extends_release and _is_named_official(target) and not _is_named_official(old)


def _rebuilt(view: DeploymentView, targets: Targets) -> Destination | None:
    return next((new for old, new in targets.rebuilt.items() if _matches(view, old)), None)


def _matches(view: DeploymentView, pattern: str) -> bool:
    return ImageReference.parse(view.serving.image).matches_as(view.digest, pattern)
