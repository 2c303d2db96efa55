"""What a deployment has learned from its crashes."""

from collections.abc import Mapping
from typing import Literal

from vllm_fleet.api.base import Model, Timestamp


class NodeExclusion(Model):
    digest: str
    """The image that failed."""
    revision: str | None = None
    """Present if other settings could cure the failure. The exclusion then holds for this revision alone."""
    scope: Literal["Node"] | None = None
    """Present if the one node is at fault, or may be, and not its class. It then lapses by itself."""
    node_labels: dict[str, str]
    """The class of node: those with all of these labels. For a single node, its hostname."""
    node: str
    """Where it failed."""
    cause: str
    """The diagnosis, such as DriverTooOld, or NodeSuspected after a failed check."""
    evidence: str
    """The line that shows it."""
    fix: str
    """What to do about it."""
    learned_at: Timestamp
    """When it was recorded."""

    def concerns(self, digest: str | None, revision: str) -> bool:
        return self.digest == (digest or "") and self.revision in (None, revision)

    def covers(self, labels: Mapping[str, str]) -> bool:
        return self.node_labels.items() <= labels.items()
