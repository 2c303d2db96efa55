"""What a row of the table says."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tests.cluster.clients import Client
from tests.cluster.defects import Defect

PROMOTED, ROLLED_BACK, HELD = "promoted", "rolled back", "held"


@dataclass(frozen=True)
class Build:
    env: dict = field(default_factory=dict)
    """The simulated engine's switches. They are set in the image, where the operator does not see them."""
    defects: Sequence[Defect] = ()
    spec: dict = field(default_factory=dict)
    """The new build's is a patch to the old one's."""


@dataclass(frozen=True)
class Node:
    gpu: dict = field(default_factory=dict)
    """What is wrong with its cards."""
    defects: Sequence[Defect] = ()
    card: str = "H100"


@dataclass(frozen=True)
class Event:
    when: Callable
    action: Callable
    after: float = 0
    """The seconds from `when` to `action`."""


@dataclass(frozen=True)
class Evidence:
    """What the status must show at the end."""

    reason: str | None = None
    """Of the rollback, or of the hold."""
    checks: dict = field(default_factory=dict)
    """The result of each. `a|b` names either of two checks."""
    says: str = ""
    """A pattern for the messages."""


@dataclass(frozen=True)
class Row:
    name: str
    outcome: str
    evidence: Evidence
    old: Build = field(default_factory=Build)
    new: Build = field(default_factory=Build)
    clients: Sequence[Client] = (Client(),)
    replicas: int = 2
    gpus: Sequence[int] = (2, 2, 2)
    """Of the nodes a, b and so on, which fill up in that order."""
    nodes: dict[str, Node] = field(default_factory=dict)
    released: str | None = None
    """Begins from what release 42889e9 had stored at this moment, in place of an install."""
    before: Callable | None = None
    """What happens just before the spec changes."""
    events: Sequence[Event] = ()
    """Each waits for the one before."""
    harmed: int | None = 0
    """The most requests that may fail. With 0 and a rollback, no client may have met the new build."""
    old_fails: bool = False
    """Whether the row itself makes the old pods fail. Then only the new pods' failures count."""
    afterwards: float = 60
    """How long the outcome must last."""
    held_for: float = 50 * 60
    """Longer than the default progressDeadline, which must not turn a hold into a rollback."""
    also: Callable | None = None
    """Further assertions on the scene."""
