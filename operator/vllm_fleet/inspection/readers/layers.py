"""Reads one layer, as it streams by, into the changes that it makes, packed as they are held and cached."""

import hashlib
import io
import json
import posixpath
import tarfile
import threading
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, BinaryIO, Literal, cast

from vllm_fleet.clients.registry.documents import Layer
from vllm_fleet.inspection.checks.records import DeviceCode, Distribution, Entry, Library, Link, Text
from vllm_fleet.inspection.readers import limits
from vllm_fleet.inspection.readers.archives import Content, members
from vllm_fleet.inspection.readers.errors import ScanError
from vllm_fleet.inspection.readers.files import is_wanted, read_entry
from vllm_fleet.inspection.readers.streams import Reader, unpacked

_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"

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


class Budget:
    """What the layers of one image have used between them. Each is read in a thread of its own."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._spent: Counter[limits.Limit] = Counter()
        self.is_cancelled = False

    def spend(self, limit: limits.Limit, amount: int) -> None:
        with self._lock:
            self._spent[limit] += amount
            limit.check(self._spent[limit])
        if self.is_cancelled:
            raise ScanError("the scan was cancelled")


def read_layer(layer: Layer, chunks: Iterator[bytes], budget: Budget) -> bytes:
    """Its packed changes. It returns only once every byte has matched the digest."""
    verified = _verified(chunks, layer.digest)
    pieces = _counted(unpacked(verified), limits.expansion(layer.size), budget)
    listing = packed(_changes(Reader(pieces), layer, budget))
    for _ in chain(pieces, verified):  # Checksums come after the archive's end.
        pass
    return listing


def _verified(chunks: Iterator[bytes], digest: str) -> Iterator[bytes]:
    algorithm, _, expected = digest.partition(":")
    checksum = hashlib.new(algorithm)
    for chunk in chunks:
        checksum.update(chunk)
        yield chunk
    if checksum.hexdigest() != expected:
        raise ScanError("it is corrupt: the content sent does not match its digest")


def _counted(pieces: Iterator[bytes], limit: limits.Limit, budget: Budget) -> Iterator[bytes]:
    size = 0
    for piece in pieces:
        limit.check(size := size + len(piece))
        budget.spend(limits.UNPACKED, len(piece))
        yield piece


def _changes(source: Reader, layer: Layer, budget: Budget) -> Iterator[Change]:
    expansion, crowding = limits.expansion(layer.size), limits.crowding(layer.size)
    for count, (member, content) in enumerate(members(source), 1):
        crowding.check(count)
        budget.spend(limits.ENTRIES, 1)
        expansion.check(content.unread)
        change = _change(member, content)
        budget.spend(limits.RECORDS, len(repr(change)))
        yield change


def _change(member: tarfile.TarInfo, content: Content) -> Change:
    path = _absolute(member.name)
    folder, _, name = path.rpartition("/")
    if name == _OPAQUE:
        return "opaque", folder or "/", None
    if name.startswith(_WHITEOUT):
        return "whiteout", f"{folder}/{name.removeprefix(_WHITEOUT)}", None
    if member.isdir():
        return "folder", path, None
    if member.issym():
        return "file", path, Link(member.linkname)
    if member.islnk():
        return "hardlink", path, _absolute(member.linkname)
    # An ELF file of any name: stores that name files by their hash make libraries of them by hard links.
    if (
        member.isreg()
        and member.type != tarfile.GNUTYPE_SPARSE
        and (is_wanted(path) or content.peek(4) == b"\x7fELF")
    ):
        return "file", path, read_entry(path, cast(BinaryIO, content), member.size)
    return "file", path, None


def _absolute(name: str) -> str:
    return posixpath.normpath("/" + name.lstrip("/"))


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
