"""The CUDAMigration resource."""

from typing import Any, Literal

from pydantic import ConfigDict, Field

from vllm_fleet.api.base import LabelValue, Model, ObjectName, QualifiedName, rule, validations
from vllm_fleet.api.deployment import Metadata
from vllm_fleet.api.migration_status import Edits, MigrationStatus


class LabelRequirement(Model):
    model_config = ConfigDict(
        json_schema_extra=validations(
            rule(
                "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
                "In and NotIn need values, and Exists and DoesNotExist take none",
            )
        )
    )

    key: QualifiedName
    """The label."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """In, NotIn, Exists or DoesNotExist."""
    values: list[str] = Field(default=[], max_length=1000)
    """For In and NotIn."""


class LabelSelector(Model):
    match_labels: dict[str, str] = Field(default={}, max_length=64)
    """Labels that must all be present."""
    match_expressions: list[LabelRequirement] = Field(default=[], max_length=8)
    """Requirements that must all hold."""


class Selection(Model):
    selector: LabelSelector = LabelSelector()
    """VLLMDeployments, by their labels. Default: all."""
    namespace_selector: LabelSelector = LabelSelector()
    """Their namespaces, by label; kubernetes.io/metadata.name holds the name. Default: all."""


class ImageMove(Model):
    model_config = ConfigDict(
        json_schema_extra=validations(
            rule("has(self.from) != has(self.fromCUDA)", "set exactly one of from and fromCUDA")
        )
    )

    source: str | None = Field(default=None, alias="from", min_length=1, max_length=512)
    """A reference, a glob such as "vllm/vllm-openai:*-cu129", or a digest."""
    from_cuda: str | None = Field(default=None, alias="fromCUDA", pattern=r"^[1-9][0-9]?(\.[0-9]{1,2})?$")
    """Any image built with this CUDA, such as "12" or "12.9"."""
    to: str = Field(min_length=1, max_length=512)
    """The image that replaces it. Add a digest, so that every deployment gets the same build."""


class PoolMove(Model):
    source: LabelValue = Field(alias="from")
    """The pool to leave."""
    to: LabelValue
    """The pool that takes its place in spec.placement.pools. It need not exist yet."""


class Override(Model):
    namespace: ObjectName
    """The VLLMDeployment's namespace."""
    name: ObjectName
    """Its name."""
    spec: dict[str, Any] = Field(default={})
    """A JSON merge patch for its spec, written together with the image. A list is replaced whole."""
    edits: Edits | None = None
    """Changes to single variables and flags, made after the patch. The rest of each list stays."""


class MigrationSpec(Selection):
    model_config = ConfigDict(
        json_schema_extra=validations(
            rule(
                "(has(self.images) && size(self.images) > 0) || (has(self.pools) && size(self.pools) > 0)",
                "set images, pools or both",
            ),
            # On the field itself, the rule would not run when the field is added or removed.
            rule(
                "(has(self.specChanges) && self.specChanges == 'External')"
                " == (has(oldSelf.specChanges) && oldSelf.specChanges == 'External')",
                "cannot be changed",
                ".specChanges",
            ),
        )
    )

    owner: str = Field(default="", max_length=253)
    """Who answers for it. The report names them."""
    paused: bool = False
    """Starts no rollout, and holds those under way where they are. Default: false."""
    images: list[ImageMove] = Field(default=[], max_length=256)
    """Which image replaces which. The first match wins, and a deployment that matches none is left out."""
    overrides: list[Override] = Field(default=[], max_length=1000)
    """Settings that must change in the same write as the image."""
    pools: list[PoolMove] = Field(default=[], max_length=256)
    """Which pool replaces which."""
    waves: list[Selection] = Field(default=[], max_length=16)
    """Each ends before the next begins. A deployment is in the first that selects it; the rest come last."""
    max_concurrent: int = Field(default=1, ge=1, le=1000)
    """How many deployments may be moving at once. Default: 1."""
    on_failure: Literal["Pause", "Continue", "RollBack"] = "Pause"
    """What one deployment's rollback does to the others. RollBack undoes them all. Default: Pause."""
    spec_changes: Literal["Patch", "External"] = "Patch"
    """Patch edits the specs. External leaves that to Git, and only paces the rollouts. Default: Patch."""
    retire_old_pools: Literal["Keep", "Cordon"] = "Keep"
    """What becomes of an old pool once no GPU pod is left on it. Default: Keep."""


class CUDAMigration(Model):
    """Moves many VLLMDeployments to new images or pools, in waves, each through its own rollout."""

    metadata: Metadata
    spec: MigrationSpec
    """What moves where, and how fast."""
    status: MigrationStatus = MigrationStatus()
    """The plan, the progress, and what a rollback restores."""
