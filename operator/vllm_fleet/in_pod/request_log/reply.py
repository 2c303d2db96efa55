"""Reads what a client got, in any of vLLM's dialects, and keeps only counts."""

import json
import re
import zlib
from typing import Any

from .asgi import Json
from .request import COMPLETIONS, GENERATE, MESSAGES, POOLING, RESPONSES, WITHOUT_MODEL

_MOST_BYTES = 4 << 20
_BYTES_PER_TOKEN = 4
_REASONING = {"reasoning", "reasoning_content", "thinking", "tool_plan"}
_TEXT = {"text", "content", "refusal", "name", "arguments", "partial_json", "input", "delta", *_REASONING}
_ARGUMENTS = ("arguments", "partial_json")
_REASONING_TYPES = ("reasoning", "response.reasoning", "summary")
_NESTED = {"choices", "message", "delta", "content", "content_block", "output", "summary"}
_NESTED |= {"tool_calls", "function", "function_call"}
_AT_THE_LIMIT = {"length", "max_tokens", "incomplete"}
_CALLS = ("tool_use", "function_call", "custom_tool_call", "mcp_call")
_VECTOR = re.compile(
    rb'"(?:embeddings?|data|probs|\w*score|float|u?binary|base64)": ?\[*(?:"[^"]|[\d-])'
    rb'|"answers": ?[\[{][^\]}]'
)
# JSON has null for NaN. In base64, a vector of the NaNs that CPUs and GPUs make begins in one of these ways.
_NAN = re.compile(
    rb'score": ?null|"(?:embedding|data|probs)": ?'
    rb'(?:\[+null|"(?:AADAfwAAwH8|AADA/wAAwP8|////f////3|AOD/fwDg/38|AAD/fwAA/38))'
)
_SHED = b"try again later or on a different instance"  # In vLLM's 503 for a full queue.
_PROMPT_TOKENS = re.compile(rb'"prompt_tokens": ?(\d{1,9})')

# Most events hold a little text and nothing else, which a search finds for a tenth of the cost of parsing.
_STRING, _GOES_ON = rb'"([^"\\]*(?:\\.[^"\\]*)*)"', rb',"logprobs":null,"finish_reason":null'
_PLAIN_CHAT = rb'"delta":{"(?:content|reasoning|reasoning_content)":' + _STRING + b"}" + _GOES_ON
_PLAIN = {
    COMPLETIONS: b'"text":' + _STRING + _GOES_ON,
    RESPONSES: b'"delta":' + _STRING,
    MESSAGES: b'_delta","(?:text|thinking)":' + _STRING,
}
_PLAIN_ANSWER = re.compile(rb'"(?:content|text)":"[^"]|"type":"response\.(?!reasoning)')


class ReplyParser:
    def __init__(self, route: str, features: list[str], start: Json) -> None:
        headers = {name.lower(): value for name, value in start.get("headers", ())}
        kind, encoding = headers.get(b"content-type", b""), headers.get(b"content-encoding", b"identity")
        self.status: int = start["status"]
        self.is_stream = b"event-stream" in kind
        self.progress = 0
        """Grows with each piece of content."""
        self._route, self._many, self._has_format = route, "many" in features, "format" in features
        self._plain = re.compile(_PLAIN.get(route, _PLAIN_CHAT))
        self._inflate = zlib.decompressobj(47) if encoding in (b"gzip", b"deflate") else None
        is_known = (self.is_stream or b"json" in kind) and (self._inflate or encoding == b"identity")
        self._is_opaque = not is_known or route in WITHOUT_MODEL or self.status >= 300
        self._is_shed = self.status == 503 and b"retry-after" in headers
        self._rest = bytearray()
        self._text = self._reasoning = self._events = self._tokens = self._error = 0
        self._prompt_tokens: Any = None
        self._called_tool = self._has_logprobs = self._is_json = False
        self._documents: dict[tuple[object, bool], list[str]] = {}  # What should be JSON, until the end.
        self._reasons: dict[object, str] = {}  # By choice. Empty until that has finished.

    def feed(self, data: bytes) -> None:
        if not self._is_opaque:
            try:
                self._rest += self._inflate.decompress(data, _MOST_BYTES + 1) if self._inflate else data
            except zlib.error:
                self._is_opaque = True
            if self.is_stream:
                lines, _, self._rest = self._rest.rpartition(b"\n")
                self._read_events(bytes(lines))
            self._is_opaque |= len(self._rest) > _MOST_BYTES
        if self._is_opaque:
            self._is_shed |= self.status == 503 and _SHED in data
            self._rest.clear()
            self.progress += len(data)

    def outcome(self, ended: bool) -> str:
        """`ended` is whether the server sent all that it meant to."""
        if self._rest and ended:
            (self._read_events if self.is_stream else self._read_whole)(bytes(self._rest))
        self._rest.clear()
        self._is_json = bool(self._documents) and all(
            _is_json("".join(parts), are_calls) for (_, are_calls), parts in self._documents.items()
        )
        self._documents.clear()
        reasons = set(self._reasons.values())
        if (code := self._error or self.status) >= 400:
            return "rejected" if code < 500 else "error"
        if reasons & {"error", "abort", "failed", "cancelled"}:
            return "error"
        # A client may hang up as soon as it has seen the finish reason.
        is_whole = bool(reasons) if self.is_stream and not self._is_opaque else ended
        if not is_whole or "" in reasons:
            return "cut"
        needs_content = self._route not in WITHOUT_MODEL and "queued" not in reasons
        only_reasoned = 0 < self._text == self._reasoning and not reasons & _AT_THE_LIMIT
        has_content = self._called_tool or (self.progress and not only_reasoned)
        return "ok" if has_content or not needs_content else "empty"

    def counts(self) -> Json:
        # A stream's usage is out of date until its end.
        is_exact = bool(self._tokens) and all(self._reasons.values())
        return {
            "status": self.status,
            "tokens": self._tokens if is_exact else -(-self._text // _BYTES_PER_TOKEN),
            "tokens_are_exact": is_exact,
            "text_bytes": self._text,
            "reasoning_bytes": self._reasoning,
            "chunks": self._events,
            "prompt_tokens": self._prompt_tokens,
            "truncated": bool(_AT_THE_LIMIT & set(self._reasons.values())),
            "called_tool": self._called_tool,
            "is_json": self._is_json,
            "has_logprobs": self._has_logprobs,
            "is_shed": self._is_shed,
        }

    def _read_events(self, lines: bytes) -> None:
        texts = [] if self._many else self._plain.findall(lines)
        may_reason = b"reasoning" in lines or b"thinking" in lines
        if texts and len(texts) == lines.count(b"data:") and not (may_reason and _PLAIN_ANSWER.search(lines)):
            self._read(b'{"%b":"%b"}' % (b"reasoning" if may_reason else b"text", b"".join(texts)))
            self._events += len(texts) - texts.count(b"")
            return
        for line in lines.split(b"\n"):
            if line.startswith(b"data:") and line[5:].strip() != b"[DONE]":
                before = self._text
                self._read(line[5:])
                self._events += self._text > before

    def _read_whole(self, body: bytes) -> None:
        # Vectors are too long to parse. One of NaN spoils the whole reply.
        if self._route in POOLING and b'"choices"' not in body[:512] and _VECTOR.search(body):
            self.progress += not _NAN.search(body)
            if usage := _PROMPT_TOKENS.search(body[:512] + body[-512:]):
                self._prompt_tokens = int(usage[1])
        else:
            self._read(body)

    def _read(self, text: bytes) -> None:
        try:
            document = json.loads(text)
            kind = str(document.get("type"))
            if kind.startswith("response.") and not kind.endswith(".delta"):
                if kind[9:] not in ("completed", "incomplete", "failed"):
                    return  # It repeats what the deltas said.
                document, self._text, self._reasoning = document["response"], 0, 0
                self._documents.clear()
            if error := document.get("error") or ("error" in (kind, document.get("object")) and document):
                code = error.get("code") if isinstance(error, dict) else None
                self._error = 400 if code in range(400, 500) else 500
                return
            if self._route == RESPONSES and "status" in document:
                self._reasons[0] = str(document["status"])
            self._walk(document, 0)
        except (ValueError, LookupError, AttributeError, TypeError, RecursionError):
            self._error = 500  # No client could read it either.

    def _walk(self, node: Json, choice: object) -> None:
        self._called_tool |= bool(node.get("tool_calls")) or node.get("type") in _CALLS
        self._has_logprobs |= bool(node.get("logprobs"))
        for key, value in node.items():
            if not value:
                continue
            if isinstance(value, str):
                if key in _TEXT:
                    self._read_text(node, key, choice)
                elif key == ("stop_reason" if self._route == MESSAGES else "finish_reason"):
                    self._reasons[choice] = value.lower()
            elif key == "usage":
                self._read_usage(value.get("tokens") or value)
            elif key == "token_ids" and self._route == GENERATE and not node.get("text"):
                self._count(len(value) * _BYTES_PER_TOKEN)
            elif key in _NESTED:
                self._descend(value if isinstance(value, list) else [value], key == "choices", choice)

    def _read_text(self, node: Json, key: str, choice: object) -> None:
        self._count(size := len(node[key].encode(errors="replace")))
        if key in _REASONING or str(node.get("type")).startswith(_REASONING_TYPES):
            self._reasoning += size
        elif (key in _ARGUMENTS or (self._has_format and key != "name")) and self._text <= _MOST_BYTES:
            self._documents.setdefault((choice, key in _ARGUMENTS), []).append(node[key])

    def _descend(self, nodes: list[Any], are_choices: bool, choice: object) -> None:
        for node in nodes:
            if isinstance(node, dict):
                if are_choices:
                    self._reasons.setdefault(choice := node.get("index", 0), "")
                self._walk(node, choice)

    def _read_usage(self, usage: Json) -> None:
        self._tokens = _amount(usage, "completion_tokens", "output_tokens") or self._tokens
        self._prompt_tokens = _amount(usage, "prompt_tokens", "input_tokens") or self._prompt_tokens

    def _count(self, size: int) -> None:
        self._text += size
        self.progress += size


def _is_json(text: str, are_calls: bool) -> bool:
    """The arguments of several calls follow one another. A format allows one document."""
    rest = text.strip()
    try:
        while rest := rest[json.JSONDecoder().raw_decode(rest)[1] :].lstrip():
            if not are_calls:
                return False
    except (ValueError, RecursionError):
        return False
    return True


def _amount(usage: Json, name: str, other_name: str) -> int:
    value = usage.get(name) or usage.get(other_name)
    return int(value) if isinstance(value, (int, float)) and 0 < value < 1e9 else 0
