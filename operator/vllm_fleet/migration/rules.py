"""Which deployments a migration concerns, in which wave, and what it changes in each."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from pydantic import ValidationError

from vllm_fleet.api.base import Manifest, value_at
from vllm_fleet.api.deployment import Spec, VLLMDeployment
from vllm_fleet.api.migration import ImageMove, LabelSelector, MigrationSpec, Selection
from vllm_fleet.api.migration_status import Edits, Member
from vllm_fleet.compat.affinity.selectors import Requirement
from vllm_fleet.compat.images.reference import ImageReference, InvalidReference
from vllm_fleet.manifests.revision import POD_FIELDS, canonical
from vllm_fleet.migration.edits import edited_lists, joined
from vllm_fleet.migration.patches import combined, leaves, patched, reverse
from vllm_fleet.migration.snapshot import DeploymentView

_POOLS = ("placement", "pools")


@dataclass(frozen=True)
class Change:
    patch: Manifest
    revert: Manifest
    edits: Edits | None = None

    @classmethod
    def of(cls, member: Member) -> "Change":
        return cls(member.patch, member.revert, member.edits)

    def patch_for(self, spec: Manifest) -> Manifest:
        """With the edited lists. They repeat the spec's other values, so no migration may store them."""
        if self.edits is None:
            return self.patch
        return combined(self.patch, edited_lists(patched(spec, self.patch), self.edits))


def selects(selection: Selection, view: DeploymentView) -> bool:
    own = _matches(selection.selector, view.deployment.metadata.labels)
    return own and _matches(selection.namespace_selector, view.namespace_labels)


def wave_of(spec: MigrationSpec, view: DeploymentView) -> int:
    return next((n for n, wave in enumerate(spec.waves, 1) if selects(wave, view)), len(spec.waves) + 1)


def change_for(spec: MigrationSpec, view: DeploymentView) -> Change | None:
    """Goes by what serves, so it stays the same when the spec gets the change. None: nothing to move."""
    if not selects(spec, view):
        return None
    serving, move = view.serving, next((m for m in spec.images if applies(m, view)), None)
    if spec.images and move is None:
        return None
    patch: Manifest = {}
    if move and not is_same_image(move.to, serving.image, view.digest):
        patch["image"] = move.to
    if pools := _new_pools(spec, view):
        patch["placement"] = {"pools": pools}
    if not patch:
        return None
    overrides = [each for each in spec.overrides if (each.namespace, each.name) == view.key]
    for override in overrides:
        patch = combined(override.spec, patch)
    edits = joined([each.edits for each in overrides if each.edits])
    before = stored(view.deployment.spec)
    if canonical(view.deployment.spec) != canonical(serving):
        before = {key: value for key, value in before.items() if key not in POD_FIELDS} | canonical(serving)
    whole = Change(patch, {}, edits).patch_for(before)
    return Change(patch, reverse({"placement": {}} | before, whole), edits)


def applies(move: ImageMove, view: DeploymentView) -> bool:
    stable = view.deployment.status.stable
    if move.from_cuda:
        return bool(stable and stable.cuda and f"{stable.cuda}.".startswith(f"{move.from_cuda}."))
    with suppress(InvalidReference):
        return ImageReference.parse(view.serving.image).matches_as(view.digest, move.source or "")
    return False


def is_same_image(wanted: str, found: str, found_digest: str | None = None) -> bool:
    """A tag with and without its digest is one image, unless both digests are known and differ."""
    try:
        one, other = ImageReference.parse(wanted), ImageReference.parse(found)
    except InvalidReference:
        return wanted == found
    digest = other.digest or found_digest
    return one.name == other.name and (
        one.digest == digest
        if one.digest and digest
        else (one.tag or one.version) == (other.tag or other.version)
    )


def has_begun(deployment: VLLMDeployment, patch: Manifest) -> bool:
    """Whether the spec has the new image or the new pools."""
    return any(_arrivals(deployment, patch).values())


def has_arrived(deployment: VLLMDeployment, patch: Manifest) -> bool:
    """Whether it has both. The overrides may have been committed with other values."""
    return all(_arrivals(deployment, patch).values())


def is_reverted(deployment: VLLMDeployment, change: Change) -> bool:
    """Whether a field has its old value again. A third value is somebody's own edit."""
    now = stored(deployment.spec)
    patch = change.patch_for(now)
    if patched(now, patch) == now:
        return False
    old, new = _as_stored(now, change.revert), _as_stored(now, patch)
    paths = (path for path, _ in leaves(patch) if path != ("replicas",))  # An autoscaler's to change.
    return any(value_at(now, path) == value_at(old, path) != value_at(new, path) for path in paths)


def has_moved_on(deployment: VLLMDeployment, change: Change) -> bool:
    """To an image or pools that are neither the migration's nor the old ones."""
    old_image, old_pools = change.revert.get("image"), value_at(change.revert, _POOLS) or ()
    is_old = {
        "image": old_image is not None and is_same_image(old_image, deployment.spec.image),
        "pools": set(old_pools) == set(deployment.spec.placement.pools),
    }
    return any(not (is_new or is_old[name]) for name, is_new in _arrivals(deployment, change.patch).items())


def stored(spec: Spec) -> Manifest:
    return spec.model_dump(mode="json", by_alias=True, exclude_unset=True)


def _as_stored(spec: Manifest, patch: Manifest) -> Manifest:
    """Through the model, which spells quantities its own way."""
    document: Manifest = patched(spec, patch)
    with suppress(ValidationError):
        return stored(Spec.model_validate(document))
    return document


def _arrivals(deployment: VLLMDeployment, patch: Manifest) -> dict[str, bool]:
    spec, status, found = deployment.spec, deployment.status, {}
    if "image" in patch:
        # A move may keep the tag, and change only the digest.
        digest = status.stable.digest if status.stable and status.stable.image == spec.image else None
        found["image"] = is_same_image(patch["image"], spec.image, digest)
    if pools := value_at(patch, _POOLS):
        found["pools"] = set(pools) == set(spec.placement.pools)
    return found


def _new_pools(spec: MigrationSpec, view: DeploymentView) -> list[str] | None:
    """A deployment that names no pools gets them if it runs on one that is being left."""
    moves = {move.source: move.to for move in reversed(spec.pools)}
    old = view.serving.placement.pools or view.pools
    new = list(dict.fromkeys(moves.get(pool, pool) for pool in old))
    return None if set(new) == set(old) else new


def _matches(selector: LabelSelector, labels: Mapping[str, str]) -> bool:
    requirements = (Requirement(r.key, r.operator, tuple(r.values)) for r in selector.match_expressions)
    return selector.match_labels.items() <= labels.items() and all(
        r.matches("", labels) for r in requirements
    )
