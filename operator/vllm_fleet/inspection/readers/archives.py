"""Walks a tar stream once.

tarfile parses each header. Its own loop is not used, because that reads extended headers of any size,
remembers every member, and takes a damaged header for the end of the archive.
"""

import tarfile
from collections.abc import Iterator
from dataclasses import dataclass

from vllm_fleet.inspection.readers import limits
from vllm_fleet.inspection.readers.errors import ScanError
from vllm_fleet.inspection.readers.streams import Reader

BLOCK = tarfile.BLOCKSIZE

_END = bytes(BLOCK)
_LONG = {tarfile.GNUTYPE_LONGNAME: "path", tarfile.GNUTYPE_LONGLINK: "linkpath"}
_EXTENDED = (tarfile.XHDTYPE, tarfile.XGLTYPE, *_LONG)
_TRUNCATED = "it is truncated: its tar archive ends early"


@dataclass
class Content:
    """One member's bytes, until the next member is asked for."""

    source: Reader
    unread: int

    def peek(self, size: int) -> bytes:
        return self.source.peek(min(size, self.unread))

    def read(self, size: int = -1) -> bytes:
        size = self.unread if size < 0 else min(size, self.unread)
        self.unread -= size
        return _exactly(self.source, size)


def members(source: Reader) -> Iterator[tuple[tarfile.TarInfo, Content]]:
    while member := _next_member(source):
        has_content = not (member.isdir() or member.issym() or member.islnk() or member.isdev())
        size = member.size if has_content else 0
        limits.UNPACKED.check(size)
        content = Content(source, size)
        yield member, content
        if source.skip(content.unread):
            raise ScanError(_TRUNCATED)
        source.skip(-size % BLOCK)  # Some builders leave out the last padding, and runtimes accept that.


def _next_member(source: Reader) -> tarfile.TarInfo | None:
    extended: dict[str, str] = {}
    header_bytes = 0
    while (block := source.read(BLOCK)) and block != _END:
        member = _header(block)
        if member.type not in _EXTENDED:
            if member.type == tarfile.GNUTYPE_SPARSE and block[482]:
                _skip_sparse_map(source)
            return _extend(member, extended)
        limits.HEADER.check(header_bytes := header_bytes + BLOCK + member.size)
        content = _exactly(source, member.size + -member.size % BLOCK)[: member.size]
        if member.type in _LONG:
            extended[_LONG[member.type]] = _text(content.partition(b"\0")[0])
        elif member.type == tarfile.XHDTYPE:  # Runtimes ignore global headers.
            extended.update(_pax_records(content))
    if extended:
        raise ScanError(_TRUNCATED)
    if source.read(BLOCK).strip(b"\0"):
        raise ScanError("its tar archive is corrupt: a header is blank")
    return None


def _header(block: bytes) -> tarfile.TarInfo:
    try:
        member = tarfile.TarInfo.frombuf(block, "utf-8", "backslashreplace")
    except tarfile.HeaderError as error:
        raise ScanError(f"it is not a tar archive, or is truncated or corrupt ({error})") from None
    if member.size < 0:
        raise ScanError("its tar archive is corrupt: a size is negative")
    return member


def _pax_records(content: bytes) -> Iterator[tuple[str, str]]:
    """Each is `LENGTH KEY=VALUE` and a newline, where the length counts all of it."""
    start = 0
    while start < len(content):
        length = content[start : start + 20].partition(b" ")[0]
        end = start + int(length) if length.isdigit() else start
        key, equals, value = content[start + len(length) + 1 : end].partition(b"=")
        if not equals or not value.endswith(b"\n") or end > len(content):
            raise ScanError("its tar archive is corrupt: an extended header is malformed")
        yield _text(key), _text(value[:-1])
        start = end


def _extend(member: tarfile.TarInfo, extended: dict[str, str]) -> tarfile.TarInfo:
    member.name = extended.get("GNU.sparse.name") or extended.get("path") or member.name
    member.linkname = extended.get("linkpath") or member.linkname
    limits.NAME.check(max(len(member.name), len(member.linkname)))
    if size := extended.get("size"):
        if not size.isdecimal() or len(size) > 20:
            raise ScanError("its tar archive is corrupt: a size is malformed")
        member.size = int(size)
    if any(key.startswith("GNU.sparse.") for key in extended):
        member.type = tarfile.GNUTYPE_SPARSE
    return member


def _skip_sparse_map(source: Reader) -> None:
    size = 0
    while _exactly(source, BLOCK)[504]:
        limits.HEADER.check(size := size + BLOCK)


def _exactly(source: Reader, size: int) -> bytes:
    if len(content := source.read(size)) < size:
        raise ScanError(_TRUNCATED)
    return content


def _text(content: bytes) -> str:
    return content.decode("utf-8", "backslashreplace")
