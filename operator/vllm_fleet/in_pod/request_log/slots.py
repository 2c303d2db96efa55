"""Records of a fixed size in a file. It is never mapped: a full or truncated file would then raise SIGBUS."""

import json
import os
import zlib
from typing import Any

from .asgi import Json, compact

SIZE = 880
REPLY: Json = {
    "outcome": "open",
    **dict.fromkeys(("first_token", "prompt_tokens")),
    **dict.fromkeys(("tokens_are_exact", "truncated", "called_tool"), False),
    **dict.fromkeys(("is_json", "has_logprobs", "is_first_use", "is_shed"), False),
    **dict.fromkeys(
        ("status", "seconds", "silent", "queued", "tokens", "text_bytes", "chunks", "fresh_bytes"), 0
    ),
    **dict.fromkeys(
        ("open_at_start", "waiting_at_start", "batch", "prefilled_bytes", "recent_bytes", "reasoning_bytes"),
        0,
    ),
}
_REQUEST = (
    *("number", "started_at", "source", "route", "model", "features"),
    *("client", "size", "not_copied", "is_sample", "fails_again"),
)


def write(file: int, offset: int, value: object, size: int = SIZE) -> None:
    text = compact(value)
    slot = (b"%08x%b" % (zlib.crc32(text), text)).ljust(size)
    if len(slot) > size or os.pwrite(file, slot, offset) < size:
        raise OSError


def read(file: int, offset: int, size: int = SIZE) -> Any:
    """None if it is missing or damaged."""
    slot = os.pread(file, size, offset).rstrip()
    return json.loads(slot[8:]) if slot[8:] and slot[:8] == b"%08x" % zlib.crc32(slot[8:]) else None


def pack(record: Json) -> list[Any]:
    """Without the names, which would take most of the room."""
    replies = [reply and [reply[name] for name in REPLY] for reply in (record["reply"], record.get("other"))]
    return [*map(record.get, _REQUEST), *replies]


def unpack(values: list[Any]) -> Json:
    reply, other = (each and dict(zip(REPLY, each)) for each in values[-2:])
    return dict(zip(_REQUEST, values), reply=reply, other=other)
