"""What is read from a pod, and what that says it did, in terms that do not depend on the source."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from vllm_fleet.rollout.analysis.matching import Sample
from vllm_fleet.rollout.analysis.readings import Interval, Reading
from vllm_fleet.rollout.analysis.request_log import Page

REQUEST_LOG, METRICS = "RequestLog", "Metrics"
ANY_KIND = ""


@dataclass(frozen=True)
class Scrape:
    pod: str
    """Unique over time."""
    at: float
    reading: Reading | None = None
    page: Page | None = None
    problem: str | None = None
    """Why it could not be read."""
    restarts: int = 0
    gpu_model: str | None = None
    node: str | None = None
    ready: bool = True
    serving: bool = True
    has_request_log: bool = False
    predates_rollout: bool = False
    synthetic: int = 0
    """Requests of ours that it answered since the previous scrape."""
    synthetic_failed: int = 0


@dataclass
class Activity:
    """One pod's, since it was last read."""

    node: str | None = None
    kinds: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """Additions to the whole numbers of each kind's `Tally`."""
    waits: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    requests: Counter[str] = field(default_factory=Counter)
    """Additions to `Requests`."""
    failures: Counter[str] = field(default_factory=Counter)
    """By what the client got."""
    errors: int = 0
    """Failures that a node can cause."""
    unmirrored: int = 0
    """Failures that may be their clients' doing, and that no copy explains."""
    samples: defaultdict[str, list[Sample]] = field(default_factory=lambda: defaultdict(list))
    """By the name of a side's `Latency`."""
    first_tokens: list[float] = field(default_factory=list)
    interval: Interval | None = None
    largest_batch: float = 0
    largest_load: int = 0
    token_sizes: list[float] = field(default_factory=list)
    """For each sample of the time between tokens, the logarithm of its tokens' bytes."""
    restarts: int = 0
    crashed: int = 0
    under_way: Counter[str] = field(default_factory=Counter)
    """Open requests, by kind."""
    hung: int = 0
    stalled_seconds: float = 0
    copies: int = 0
    not_copied: Counter[str] = field(default_factory=Counter)
