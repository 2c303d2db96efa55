"""Reading a request's fields, and refusing those that vLLM refuses."""

from typing import Any, TypeVar

from e2e.engine.asgi import ApiError, Json
from e2e.engine.generation import Sampling
from e2e.engine.knobs import Feature
from e2e.engine.tokenizer import RARE_WORDS, encode

Number = TypeVar("Number", int, float)


def number(body: Json, name: str, kind: type[Number], minimum: int) -> Number | None:
    value = body.get(name)
    if value is None:
        return None
    if not isinstance(value, int | kind):
        raise ApiError(400, f"{name} should be a valid {kind.__name__}, got {value!r}.", name)
    if value < minimum:
        raise ApiError(400, f"{name} must be at least {minimum}, got {value}.", name)
    return kind(value)


def prompts(body: Json, name: str) -> list[list[int]]:
    """The field as token ids, whether it holds a text, token ids, or a list of either."""
    value = body.get(name)
    is_batch = isinstance(value, list) and value and not isinstance(value[0], int)
    return [_tokens(prompt, name) for prompt in (body[name] if is_batch else [value])]


def conversation(body: Json) -> list[int]:
    """The messages, put through a chat template."""
    try:
        turns = [f"{message['role']}: {_text(message['content'])}" for message in body["messages"]]
    except (KeyError, TypeError, AttributeError) as error:
        raise ApiError(400, "messages must be a list of roles and contents.", "messages") from error
    return encode("\n".join([*turns, "assistant:"]))


def features(body: Json) -> set[Feature]:
    fields = {
        Feature.CHAT: "messages",
        Feature.STREAM: "stream",
        Feature.TOOLS: "tools",
        Feature.FORMAT: "response_format",
    }
    return {feature for feature, name in fields.items() if body.get(name)}


def tool(body: Json, *, may_choose: bool) -> str | None:
    """The function that the model calls: always the first that it is offered."""
    choice = body.get("tool_choice") or "auto"
    if not body.get("tools") or choice == "none":
        return None
    if choice == "auto" and not may_choose:
        message = '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'
        raise ApiError(400, message)
    try:
        return str(body["tools"][0]["function"]["name"])
    except (LookupError, TypeError) as error:
        raise ApiError(400, "tools must be a list of functions.", "tools") from error


def sampling(body: Json, default_max_tokens: int) -> Sampling:
    temperature = number(body, "temperature", float, 0)
    limit = number(body, "max_completion_tokens", int, 1) or number(body, "max_tokens", int, 1)
    chosen = Sampling(
        max_tokens=limit or default_max_tokens,
        min_tokens=number(body, "min_tokens", int, 0) or 0,
        ignore_eos=bool(body.get("ignore_eos")),
        temperature=1.0 if temperature is None else temperature,
        seed=number(body, "seed", int, -(2**63)),
    )
    if chosen.min_tokens > chosen.max_tokens:
        message = f"min_tokens must be less than or equal to max_tokens={chosen.max_tokens}"
        raise ApiError(400, f"{message}, got {chosen.min_tokens}.", "min_tokens")
    return chosen


def _tokens(prompt: object, name: str) -> list[int]:
    tokens = encode(prompt) if isinstance(prompt, str) else prompt
    if not isinstance(tokens, list) or not tokens:
        raise ApiError(400, f"The {name} cannot be empty", name)
    for token in tokens:
        if not isinstance(token, int) or not 0 <= token < RARE_WORDS.stop:
            raise ApiError(400, f"Token id {token} is out of vocabulary", name)
    return tokens


def _text(content: Any) -> str:
    return content if isinstance(content, str) else " ".join(part.get("text", "") for part in content)
