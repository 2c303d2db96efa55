"""What one decision about a migration may depend on, and its memory while it is made."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.migration import CUDAMigration
from vllm_fleet.api.migration_status import Member, PoolState, State
from vllm_fleet.cluster.records import Key
from vllm_fleet.migration.direction import by_seniority
from vllm_fleet.migration.plan import Item
from vllm_fleet.migration.redaction import restored
from vllm_fleet.migration.snapshot import ClusterSnapshot, DeploymentView, named
from vllm_fleet.util.text import some

# The API server stores no object much over 1.5 MB, and one deployment's entry can take 4 kB.
MOST_DEPLOYMENTS = 300


@dataclass(frozen=True)
class MigrationInput:
    now: datetime
    migration: CUDAMigration
    snapshot: ClusterSnapshot
    items: Sequence[Item]
    """The plan for the deployments that have yet to start."""
    others: Sequence[CUDAMigration] = ()
    kubernetes_version: str | None = None
    refused_orders: Mapping[Key, Finding] = field(default_factory=dict)
    """What the API server would not let us write."""
    node_work_done: Collection[tuple[str, PoolState]] = ()
    refused_node_work: Finding | None = None


class MigrationState:
    """Read from status, changed by transitions, and written back."""

    def __init__(self, observed: MigrationInput) -> None:
        status = observed.migration.status
        self.observed = observed
        self.snapshot = observed.snapshot
        self.spec = observed.migration.spec
        self.members: dict[Key, Member] = {m.key: restored(m, self.view_of(m)) for m in status.deployments}
        self.deleted = list(status.deleted)
        self.course = status.course
        self.pause = status.pause
        self.last_command = status.last_command
        self.finished_at = status.finished_at

    def view_of(self, member: Member) -> DeploymentView | None:
        """None if it is gone, or its spec cannot be read."""
        return self.snapshot.deployments.get(member.key)

    def members_in(self, *states: State) -> list[Member]:
        return [member for member in self.members.values() if member.state in states]

    def put(self, member: Member) -> None:
        self.members[member.key] = member

    def sort(self) -> None:
        """Into the order in which they move."""
        self.members = dict(sorted(self.members.items(), key=lambda entry: (entry[1].wave, entry[0])))

    @property
    def is_paused(self) -> bool:
        return self.spec.paused or self.pause is not None

    @property
    def wave(self) -> int | None:
        """The first that has yet to end."""
        open_ones = (m for m in self.members.values() if m.state.is_waiting or m.state is State.MOVING)
        return min((member.wave for member in open_ones), default=None)


def overlap(
    me: CUDAMigration, others: Sequence[CUDAMigration], keys: Collection[Key], *, as_newcomer: bool = False
) -> Finding | None:
    """With a migration that comes before it."""
    queue = by_seniority([*others, me])
    for rival in queue if as_newcomer or me not in queue else queue[: queue.index(me)]:
        shared = sorted(named(member.key) for member in rival.status.deployments if member.key in keys)
        if shared and rival is not me:
            return Finding(
                code=Code.OVERLAP,
                message=f"The CUDAMigration {rival.metadata.name} came first, and also has {some(shared)}.",
                fix="This one goes on once that has ended or is deleted.",
            )
    return None


def too_many(count: int) -> Finding | None:
    if count <= MOST_DEPLOYMENTS:
        return None
    message = f"It selects {count} deployments, and one migration's status holds {MOST_DEPLOYMENTS}."
    return Finding(code=Code.TOO_MANY_DEPLOYMENTS, message=message, fix="Split it with spec.selector.")
