"""A page of a pod's request log, which its middleware keeps. It holds no prompt and no output."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

_Amount = Annotated[float, Field(ge=0, le=2**53, allow_inf_nan=False)]
_Count = Annotated[int, Field(ge=0, le=2**53)]
_Name = Annotated[str, Field(max_length=128)]

ROUTES_WITHOUT_MODEL = ("/tokenize", "/detokenize", "/v1/messages/count_tokens", "/v1/realtime", "other")
"""Only their status counts. A realtime session does use the model, but at its client's pace."""


class ReplyOutcome(StrEnum):
    """What the client got."""

    OK = "ok"
    REJECTED = "rejected"
    """A 4xx status, or an error with such a code inside HTTP 200."""
    UNAUTHORIZED = "unauthorized"
    """Refused, and rightly: the request did not carry this pod's API key."""
    ERROR = "error"
    """A 5xx status, an exception, an error event, or the finish reason `error` or `abort`."""
    CUT = "cut"
    """The reply ended with no finish reason."""
    EMPTY = "empty"
    """A whole reply with no text, tool call or vector. Reasoning counts only if it used up the tokens."""
    ABANDONED = "abandoned"
    """The client hung up first. For a copy: its sender ran out of patience."""
    CRASHED = "crashed"
    """The server's process ended while it held the request."""
    OPEN = "open"


SERVER_FAULTS = (ReplyOutcome.ERROR, ReplyOutcome.CUT, ReplyOutcome.EMPTY, ReplyOutcome.CRASHED)


class Source(StrEnum):
    CLIENT = "client"
    COPY = "copy"
    """From another pod of the deployment."""
    OPERATOR = "operator"


class NotCopied(StrEnum):
    TOO_LARGE = "tooLarge"
    SIDE_EFFECTS = "sideEffects"
    BUSY = "busy"
    """Beyond the bounds of the sample."""
    UNREACHABLE = "unreachable"
    """The other pod could not be reached, or did not prove who it is."""


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Reply(_Strict):
    """How one pod served a request. Loads cover all its API server processes, and leave the request out."""

    outcome: ReplyOutcome
    status: _Count = 0
    """0 if none was sent."""
    seconds: _Amount = 0
    first_token: _Amount | None = None
    """The seconds to the first content of a stream."""
    silent: _Amount = 0
    """The seconds from its last content, or else from its start, to its end or to now."""
    queued: _Amount = 0
    """The longest that it can have stood in a queue: until it, or a later request, got content."""
    tokens: _Count = 0
    """Generated, by the reply's usage or else by `text_bytes`."""
    tokens_are_exact: bool = False
    text_bytes: _Count = 0
    """The size of what was generated. Unlike the number of chunks, speculation does not change it."""
    reasoning_bytes: _Count = 0
    """The part of it that was reasoning."""
    chunks: _Count = 0
    """The events of a stream that had content. Each holds at least one token."""
    prompt_tokens: _Count | None = None
    truncated: bool = False
    """The finish reason was `length`."""
    called_tool: bool = False
    is_json: bool = False
    """It had a tool's arguments, or text for which a format was asked, and all of that was valid JSON."""
    has_logprobs: bool = False
    is_first_use: bool = False
    """The server had not been asked for this adapter or format before, so it had to load or compile it."""
    is_shed: bool = False
    """It was a 503 that asked the client to try again, as from a limit on the queue."""
    fresh_bytes: _Count = 0
    """The part of the request that follows the longest beginning which this pod has lately seen."""
    open_at_start: _Count = 0
    waiting_at_start: _Count = 0
    """Streams that had yet to get their first token."""
    batch: _Amount = 0
    """The mean number of other open requests, less waiting streams, from its first token or else start."""
    prefilled_bytes: _Count = 0
    """The fresh bytes of other requests that joined the batch in that time."""
    recent_bytes: _Count = 0
    """The fresh bytes of the requests that came just before it. They fade by a factor of e each second."""

    @property
    def answer_bytes(self) -> int:
        return self.text_bytes - self.reasoning_bytes


class Request(_Strict):
    number: _Count = 0
    """Its place in the log, from 1. 0 while it is open."""
    started_at: _Amount
    """On the pod's monotonic clock."""
    source: Source = Source.CLIENT
    route: _Name
    """One of vLLM's routes for inference or tokenization, or `other`."""
    model: _Name = ""
    """The served name or adapter. `?` for a name that the pod has never served, which may be any text."""
    features: tuple[_Name, ...] = ()
    """Those of `stream`, `tools`, `format`, `media`, `logprobs`, `many`, and `remote` or `uncopyable`.

    A remote request rests on something outside it, such as the host of a picture. A shadow step copies
    neither.
    """
    client: _Name = ""
    """A short salted hash that tells one pod's callers apart."""
    size: _Count = 0
    """The bytes of its body."""
    reply: Reply
    other: Reply | None = None
    """What the other revision's pod made of a copy of it."""
    not_copied: NotCopied | None = None
    """Why a copy that was due was not made."""
    is_sample: bool = False
    """It went well, and was copied only so that the two replies can be compared."""
    fails_again: bool | None = None
    """Of a remote request that failed and was copied: whether this pod failed a second try."""

    @property
    def kind(self) -> str:
        return " ".join(filter(None, (self.route, self.model, *self.features)))

    @property
    def is_inference(self) -> bool:
        return self.route not in ROUTES_WITHOUT_MODEL


class Page(_Strict):
    format: Literal[1]
    log: _Name
    """Changes when the log begins anew, as after a node's reboot. A container's restart keeps it."""
    now: _Amount
    """On the same clock as `started_at`."""
    last: _Count
    """The number of the newest request. If the page ends before it, ask again."""
    requests: list[Request]
    """In order. Failures are kept for longer than the rest, so a missing number is one that went well."""
    open: list[Request]
    """The oldest of those that have no number yet, since they or their copies have not ended."""
