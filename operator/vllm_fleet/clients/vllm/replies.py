"""What vLLM's replies hold. A malformed one makes a parser raise one of `MALFORMED`."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from vllm_fleet.clients.vllm.transport import Json

MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)

_CONTENT = ("text", "content", "reasoning", "reasoning_content", "tool_calls")

Tokens = tuple[int, ...]
Vector = tuple[float, ...]


@dataclass(frozen=True)
class Stream:
    arrivals: tuple[float, ...]
    """The seconds from the request to each chunk of the answer."""
    tokens: int
    finish_reason: str | None
    has_content: bool = True


@dataclass(frozen=True)
class Continuation:
    text: str
    tokens: Tokens
    """Empty if the engine does not name them."""
    logprobs: Vector
    """Empty if it gives none."""


def stream(events: Sequence[tuple[float, Json]]) -> Stream:
    arrivals, tokens, finish_reason, has_content = [], 0, None, False
    for seconds, event in events:
        tokens = int((event.get("usage") or {}).get("completion_tokens", tokens))
        for choice in event["choices"]:
            arrivals.append(seconds)
            finish_reason = choice.get("finish_reason") or finish_reason
            has_content = has_content or any(map((choice.get("delta") or choice).get, _CONTENT))
    return Stream(tuple(arrivals), tokens or len(arrivals), finish_reason, has_content)


def continuation(reply: Json) -> Continuation:
    choice = reply["choices"][0]
    if not (logprobs := choice.get("logprobs")):
        return Continuation(str(choice["text"]), tuple(map(int, choice.get("token_ids") or ())), ())
    tokens = tuple(int(name.removeprefix("token_id:")) for name in logprobs["tokens"])
    scores = numbers(logprobs["token_logprobs"])
    if len(scores) != len(tokens):
        raise ValueError("one logprob for each token")
    return Continuation(str(choice["text"]), tokens, scores)


def pooled(reply: Json, field: str, count: int) -> list[Vector]:
    """The vector, class probabilities or lone score of each input."""
    values = [item[field] for item in sorted(reply["data"], key=lambda item: item["index"])]
    if len(values) != count:
        raise ValueError("one result for each input")
    return [numbers(_flattened(value)) for value in values]


def numbers(values: Iterable[Any]) -> Vector:
    """A NaN travels as null or as NaN, depending on the release."""
    vector = tuple(map(float, values))
    if not vector or not all(map(math.isfinite, vector)):
        raise ValueError("finite numbers")
    return vector


def _flattened(value: Any) -> list[Any]:
    if not isinstance(value, list):
        return [value]
    return [number for row in value for number in (row if isinstance(row, list) else [row])]
