"""What a layer does to the layers below it, and the compact form in which that is held and cached."""

import io
import json
import zlib
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, Literal

from vllm_fleet.inspection.checks.records import DeviceCode, Distribution, Entry, Library, Link, Text

Change = (
    tuple[Literal["folder", "whiteout", "opaque"], str, None]
    | tuple[Literal["file"], str, Entry | None]
    | tuple[Literal["hardlink"], str, str]
)
"""An action, a normalised absolute path, and a detail. A file that is not kept still replaces one that is."""

_BATCH = 256
_RECORDS: dict[str, type] = {
    record.__name__: record for record in (DeviceCode, Distribution, Library, Link, Text)
}


def packed(changes: Iterable[Change]) -> bytes:
    """Compressed batches of JSON, so that a million names waiting for their turn take a few megabytes."""
    output, remaining = io.BytesIO(), iter(changes)
    while batch := list(islice(remaining, _BATCH)):
        content = zlib.compress(json.dumps(batch, default=_fields).encode(), 1)
        output.write(len(content).to_bytes(8) + content)
    return output.getvalue()


def changes_in(listing: bytes) -> Iterator[Change]:
    stream = io.BytesIO(listing)
    while size := int.from_bytes(stream.read(8)):
        yield from json.loads(zlib.decompress(stream.read(size)), object_hook=_record)


def _fields(record: object) -> dict[str, Any]:
    return {"record": type(record).__name__, **vars(record)}


def _record(fields: dict[str, Any]) -> object:
    record = _RECORDS[fields.pop("record")]
    return record(
        **{name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
    )
