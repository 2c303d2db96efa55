"""What a rollout has observed so far. It lives in status, so it holds sums and never samples."""

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from vllm_fleet.api.base import Model

FORMAT = 2
MAX_BUCKETS = 40
MAX_KINDS = 16


class Latency(Model):
    samples: int = 0
    """How many were taken. Each is a request, or one pod's mean between two scrapes."""
    groups: list[list[float]] = Field(default=[])
    """For like requests at like load: a class of kind and size, one of GPU and load, and ten sums."""
    token_size: float = 0
    """The mean logarithm of a token's bytes. Where a reply states its tokens, they count as four bytes."""
    sums: list[float] = Field(default=[], max_length=10)
    """What format 1 kept instead. It counted steps for tokens, so it is not judged by."""


class Histogram(Model):
    bounds: list[float] = Field(default=[], max_length=MAX_BUCKETS)
    """The buckets' upper bounds in seconds, rising."""
    counts: list[int] = Field(default=[], max_length=MAX_BUCKETS)
    """How many observations were at or under each bound."""
    total: int = 0
    """All observations."""


class Requests(Model):
    answered: int = 0
    """Replies with a 2xx status, which a stream has even if it fails later."""
    refused: int = 0
    """Replies with a 5xx status."""
    finished: int = 0
    """Generations that ended well."""
    broken: int = 0
    """Generations that ended in an error."""
    synthetic: int = 0
    """Requests of the operator's own among the replies."""
    synthetic_failed: int = 0
    """Those of them that failed."""


class Tally(Model):
    name: str = ""
    """The route, model and features that the requests share."""
    requests: int = 0
    """Those that say something about the build."""
    served: int = 0
    """Good replies."""
    failed: int = 0
    """Errors, cut, empty and hung replies, and rejections of what the other build accepts."""
    rejected: int = 0
    """Other replies with a 4xx status."""
    timed_out: int = 0
    """Other requests that the client gave up on after a long wait."""
    unauthorized: int = 0
    """Requests without the pod's API key."""
    empty: int = 0
    """Empty replies, where a build has only metrics. Those show the ones that ended at their first token."""
    unqueued: int = 0
    """Where a build has only metrics: requests that no queue is known to have held up."""
    unfinished: int = 0
    """Those of them that the client gave up on."""
    disputed: int = 0
    """Rejections of one client while others are served. They are not among `requests`."""
    unproven: int = 0
    """Failures of a client or kind that the old build is not known to serve. Nor are these."""
    uncopied: int = 0
    """Requests that the old build served in a shadow step, and that cannot be copied."""
    shared: int = 0
    """Requests that got a server's error from both builds in a shadow step."""
    unpaired: int = 0
    """Good replies in an analyze step."""
    unpaired_tool_calls: int = 0
    """Those of them that called a tool."""
    unpaired_one_word: int = 0
    """Those of them that stopped after a word."""
    pairs: int = 0
    """Requests that both builds answered, in a shadow step or else since the promotion."""
    tool_calls: int = 0
    """This build's replies to them that called a tool."""
    no_call: int = 0
    """Pairs in which only the other build called a tool."""
    one_word: int = 0
    """Those in which this build stopped after a word, and the other gave a sentence or more."""
    unending: int = 0
    """Those in which only this build ran into the limit of tokens."""
    shorter: int = 0
    """Those in which its answer had under a quarter of the other's length."""
    not_json: int = 0
    """Those in which only the other build gave valid JSON, as a tool's arguments or in a format."""
    no_logprobs: int = 0
    """Those in which only the other build gave logprobs."""
    unparsed_reasoning: int = 0
    """Those in which its answer seems to hold what the other build gave as reasoning."""
    later: int = 0
    """Those in which its client would have waited several times as long, at like load."""
    timed: int = 0
    """Good replies that were held against the old build's usual time."""
    late: int = 0
    """Those of them that took several times as long, with no queue to explain it."""
    late_for_one: int = 0
    """Late replies that were confined to one client. They are not among `timed`."""
    reply_seconds: float = 0
    """The time that the old build's good replies took, summed."""
    reply_steps: int = 0
    """Their tokens, and one more for each."""
    waited_seconds: float = 0
    """The time to the first content, summed over good replies."""
    longest_wait_seconds: float = 0
    """The longest of those times."""

    @model_serializer(mode="wrap")
    def _without_zeros(self, dump: SerializerFunctionWrapHandler) -> dict[str, object]:
        """Most counts are 0, and status holds up to 34 tallies."""
        return {name: value for name, value in dump(self).items() if value}


class Window(Model):
    name: str
    """A way of failing, or a kind of request."""
    requests: int = 0
    """To the new pods, since their failures began to exceed the limit."""
    failed: int = 0
    """Those of them that failed."""
    under_way: int = 0
    """Like requests that are still open. They count as good, since failures end sooner."""
    reads: int = 0
    """How often the pods have been read since, up to a dozen."""
    stable_requests: int = 0
    """To the old pods, in the same time."""
    stable_failed: int = 0
    """Those of them that failed."""


class RecentFailures(Model):
    settled_seconds: float = 0
    """The time since the promotion, up to when counting began."""
    requests: float = 0
    """Clients' latest few hundred."""
    failed: float = 0
    """Those of them that failed, with no copy to show whose fault it was."""
    are_too_many: bool = False
    """From when they surely exceed the limit, until they are back within it."""
    doubt_left_seconds: float = 0
    """How much longer the latest such failure, or late or worse reply, keeps a doubt up."""
    silence_left_seconds: float | None = None
    """After the Service has taken a new port: how much longer to wait for the first client through it."""


class NodeTally(Model):
    name: str
    """The node."""
    requests: int = 0
    """What the new pods on it served."""
    errors: int = 0
    """Those that failed in a way that a node can cause."""
    samples: float = 0
    """Recent latencies that were compared with the old build's."""
    slowdown: float = 0
    """The mean logarithm of their ratios."""


class Drift(Model):
    name: str
    """One of a side's latencies."""
    slowdown: float = 0
    """The mean logarithm of the latest samples' ratios to the old build's earlier figures."""
    at_promotion: float | None = None
    """What that was when the old pods left traffic. From then on the new pods' samples are followed."""


class KindDrift(Model):
    name: str
    """One of a side's latencies."""
    kind: int
    """A hash of the kind of request."""
    slowdown: float = 0
    """The mean logarithm of the latest samples' ratios to the old build's earlier figures."""
    peak: float = 0
    """The most that this has been in this step."""


class Cursor(Model):
    pod: str
    """A hash of the pod's identity."""
    restarts: int = 0
    """Its restarts that have been seen."""
    state: str | None = None
    """Serving once it has had requests to judge, and Drained when the last of them has been read."""
    log: str | None = None
    """A hash of the identity of its request log, or of its process."""
    read: list[int] = Field(default=[])
    """The number of the last request that was read, or else its counters."""
    extra_log: str | None = None
    """A hash of the identity of a request log that is read beside the counters."""
    extra_read: int | None = None
    """The number of the last request that was read there."""
    since: float | None = None
    """On the log's clock. Requests that began before it belong to an earlier try."""


class Count(Model):
    name: str
    """What happened."""
    requests: int = 0
    """How many it applied to."""


class Side(Model):
    pods: int = 0
    """The most pods that were read at once."""
    pod_seconds: float = 0
    """The time observed, summed over the pods."""
    requests: Requests = Requests()
    """How requests ended in this step, warm-up included."""
    clients: Tally = Tally()
    """What clients' requests and their copies got, in all steps."""
    kinds: list[Tally] = Field(default=[])
    """The same for each kind of request."""
    cursors: list[Cursor] = Field(default=[])
    """How far each pod has been read."""
    gpu_models: list[str] = Field(default=[])
    """Those that the old pods ran on."""
    largest_batch: float = 0
    """The most requests that a pod has been seen to run at once."""
    largest_load: int = 0
    """The most other requests that a pod held when it accepted one and served it."""
    token_pace: float = 0
    """The old pods' seconds for a token by their metrics, less what the load explains."""
    crashed: int = 0
    """Requests that a server held when its process ended."""
    hung: int = 0
    """Requests that are open now, and silent for far longer than the old build ever was."""
    restarts: int = 0
    """Restarts of the pods' containers."""
    stalled_seconds: float = 0
    """For how long a pod has now held requests without producing a token."""
    stalled_node: str | None = None
    """That pod's node, unless pods on others stall too."""
    waiting_seconds: float = 0
    """The queue's length, summed over time."""
    cache_seconds: float = 0
    """The share of the KV cache in use, summed over time."""
    preemptions: int = 0
    """How often a running request was put back for lack of KV cache."""
    first_token: Latency = Latency()
    """The time to the first token, after warm-up."""
    first_token_buckets: Histogram = Histogram()
    """Its distribution."""
    inter_token: Latency = Latency()
    """The time between tokens, after warm-up."""
    end_to_end: Latency = Latency()
    """The time for a whole request, after warm-up."""


class Evidence(Model):
    format: int = 1
    """The version of this layout."""
    source: str | None = None
    """RequestLog, or Metrics if a pod keeps no request log."""
    problem: str | None = None
    """Why the pods cannot be observed now."""
    observed_seconds: float = 0
    """How long both sides have been observed in this step."""
    gpu_model_changed: bool = False
    """Whether a new pod ran on a GPU model that no old pod did."""
    stable: Side = Side()
    """The old revision's pods."""
    target: Side = Side()
    """The new revision's pods."""
    windows: list[Window] = Field(default=[])
    """Runs of failures that have not died down."""
    unexplained: RecentFailures | None = None
    """Since the promotion: the failures that may be their clients' doing."""
    nodes: list[NodeTally] = Field(default=[])
    """The new pods' nodes: the worst, and the rest together under an empty name."""
    stable_nodes: list[NodeTally] = Field(default=[])
    """The speed of the old pods' nodes. One that is far slower than the others is not compared with."""
    drift: list[Drift] = Field(default=[])
    """How far the old build has slowed down lately. It is taken out of both builds' latencies."""
    kind_drift: list[KindDrift] = Field(default=[])
    """The same for each kind of request. The new build may be as much slower on that kind."""
    failures: list[Count] = Field(default=[])
    """How clients' requests to the new build failed."""
    copies: int = 0
    """Requests that both builds were sent in this step."""
    not_copied: list[Count] = Field(default=[])
    """Those that were left out."""

    @property
    def spans_gpu_models(self) -> bool:
        """Whether an old pod and a new one may be on different models of GPU."""
        return self.gpu_model_changed or len(self.stable.gpu_models) > 1
