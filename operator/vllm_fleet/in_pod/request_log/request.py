"""Reads what kind of request a client sent."""

import json
import re
from contextlib import suppress

from .asgi import Json, compact

MOST_BYTES = 2 << 20
RESPONSES, MESSAGES, COMPLETIONS = "/v1/responses", "/v1/messages", "/v1/completions"
GENERATE = "/inference/v1/generate"
_GENERATING = (
    *(RESPONSES, MESSAGES, COMPLETIONS, GENERATE, "/v1/chat/completions", "/v1/chat/completions/batch"),
    *("/cohere/v2/chat", "/v1/audio/transcriptions", "/v1/audio/translations"),
)
POOLING = (
    *("/v1/embeddings", "/v2/embed", "/pooling", "/classify", "/score", "/v1/score", "/generative_scoring"),
    *("/rerank", "/v1/rerank", "/v2/rerank", "/v1/systemone", "/invocations"),
)
OTHER = "other"
TOKENIZING = ("/tokenize", "/detokenize", "/v1/messages/count_tokens")
REALTIME = "/v1/realtime"
WITHOUT_MODEL = (*TOKENIZING, REALTIME, OTHER)

# In the order in which they reach the model.
_PROMPT = ("model", "cache_salt", "tools", "system", "instructions", "messages", "prompt", "input")
_FORMATS = ("structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar")
_STATEFUL = ("previous_response_id", "conversation", "kv_transfer_params", "ec_transfer_params")
_MEDIA = re.compile(rb'"type":"(?:input_)?(?:image|audio|video)')
_MEDIA_URL = re.compile(rb'url":"(?!data:)')
_FIELD = re.compile(rb'"(model|stream)"(?:\s*:\s*"?|\r\n\r\n)([^"\r,}]{1,128})')


def route_of(scope: Json) -> str:
    path: str = scope["path"].removeprefix(scope.get("root_path") or "")
    if scope["type"] == "websocket":
        return REALTIME if path == REALTIME else OTHER
    return path if path in _GENERATING or path in POOLING or path in TOKENIZING else OTHER


class ParsedRequest:
    """`body` may lack its middle, if `size` is over MOST_BYTES."""

    def __init__(self, route: str, body: bytes, size: int, stores_responses: bool) -> None:
        fields = _fields(body, size)
        self.model = fields["model"] if isinstance(fields.get("model"), str) else ""
        parts = [fields[name] for name in _PROMPT if name in fields]
        is_read = any(name in fields for name in _PROMPT[-3:])
        self.prompt = compact(parts) if is_read else body
        media = "/audio/" in route or _MEDIA.search(self.prompt)
        formats = _formats(fields)
        self.setup = hash(compact([self.model, formats]))
        """Tells apart what an engine prepares once: an adapter that it loads, a grammar that it compiles."""
        asked = {
            "stream": fields.get("stream") not in (None, False, "false", "False", "0"),
            "tools": fields.get("tools"),
            "format": formats,
            "media": media,
            "logprobs": _has_logprobs(fields),
            "many": fields.get("n") not in (None, 1) or _is_batch(fields.get("prompt")) or "/batch" in route,
        }
        self.features = [name for name, value in asked.items() if value]
        # This ends the engine of some builds, and one that has the cure may be refusing it for that reason.
        self.scores_prompt = fields.get("prompt_logprobs") is not None or bool(fields.get("echo"))
        rests_on_state = bool(
            any(map(fields.get, _STATEFUL))
            or b"_transfer_params" in compact([fields.get("vllm_xargs"), fields.get("sampling_params")])
            or (media and b'"uuid":"' in self.prompt)  # In a cache that only this pod has.
            or (route == RESPONSES and _calls_server_tools(fields))
        )
        is_stored = route == RESPONSES and stores_responses and fields.get("store") is not False
        self.has_side_effects = bool(
            route == OTHER or rests_on_state or is_stored or fields.get("background")
        )
        self.fetches_media = bool(media and _MEDIA_URL.search(self.prompt))
        # No shadow step shows what the other build makes of these, so they are compared among themselves.
        if rests_on_state or self.fetches_media:
            self.features.append("remote")
        elif self.has_side_effects or size > MOST_BYTES:
            self.features.append("uncopyable")


def _fields(body: bytes, size: int) -> Json:
    if size <= MOST_BYTES:
        with suppress(ValueError, RecursionError):
            if isinstance(fields := json.loads(body), dict):
                return fields
    # A form, or too much to parse.
    found = _FIELD.findall(body[:4096] + body[-4096:])
    return {name.decode(): value.decode(errors="replace").strip() for name, value in found}


def _has_logprobs(fields: Json) -> bool:
    counts = (fields.get("logprobs"), fields.get("prompt_logprobs"))  # 0 asks for them too.
    return bool(fields.get("top_logprobs")) or any(each is not None and each is not False for each in counts)


def _formats(fields: Json) -> list[object]:
    holders = (fields.get("text"), fields.get("output_config"))
    formats = [
        fields.get("response_format"),
        *(each.get("format") for each in holders if isinstance(each, dict)),
    ]
    shaped = [each for each in formats if isinstance(each, dict) and each.get("type") != "text"]
    return [*shaped, *filter(None, map(fields.get, _FORMATS))]


def _is_batch(prompt: object) -> bool:
    return isinstance(prompt, list) and len(prompt) > 1 and not isinstance(prompt[0], int)


def _calls_server_tools(fields: Json) -> bool:
    tools = fields.get("tools")
    kinds = [tool.get("type") for tool in tools if isinstance(tool, dict)] if isinstance(tools, list) else []
    return any(kind not in ("function", "custom", "namespace") for kind in kinds)
