"""Forward-only streams: from a layer's compressed chunks to the files in it."""

from collections.abc import Iterator

import zstandard
from isal import igzip, igzip_lib

from vllm_fleet.inspection.readers import limits
from vllm_fleet.inspection.readers.errors import ScanError

PIECE_BYTES = 2**19  # Small enough to stay in the processor's cache.

_GZIP, _ZSTD = b"\x1f\x8b\x08", b"\x28\xb5\x2f\xfd"
_ZSTD_SKIPPABLE = range(0x184D2A50, 0x184D2A60)
_LONGEST_FRAME_HEADER = 18
_OTHER_FORMATS = {b"\xfd7zXZ\0": "xz", b"BZh91AY&SY": "bzip2"}


class Reader:
    """Reads across chunks, and skips without copying."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")

    def take(self, most: int) -> memoryview:
        """From one chunk. Empty only at the end."""
        if not self._rest:
            self._rest = memoryview(next(self._chunks, b""))
        piece, self._rest = self._rest[:most], self._rest[most:]
        return piece

    def read(self, size: int) -> bytes:
        pieces = []
        while size and (piece := self.take(size)):
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)

    def readinto(self, buffer: memoryview) -> int:
        piece = self.take(len(buffer))
        buffer[: len(piece)] = piece
        return len(piece)

    def peek(self, size: int) -> bytes:
        while len(self._rest) < size and (chunk := next(self._chunks, b"")):
            self._rest = memoryview(bytes(self._rest) + chunk)
        return bytes(self._rest[:size])

    def skip(self, size: int) -> int:
        """Returns how many bytes were missing."""
        while size and (piece := self.take(size)):
            size -= len(piece)
        return size


def unpacked(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """By content, as runtimes do, since media types are often wrong. No piece is empty or large."""
    source = Reader(chunks)
    start = source.peek(10)
    for magic, name in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise ScanError(f"it is compressed with {name}, where gzip or zstd is expected")
    if start.startswith(_GZIP):
        return _gunzip(source)
    if start.startswith(_ZSTD) or _is_skippable(start):
        return _unzstd(source)
    return iter(lambda: bytes(source.take(PIECE_BYTES)), b"")


def _gunzip(source: Reader) -> Iterator[bytes]:
    try:
        with igzip.open(source) as stream:  # type: ignore[no-untyped-call]
            yield from iter(lambda: stream.read(PIECE_BYTES), b"")
    except EOFError:
        raise ScanError("it is truncated: its gzip stream ends early") from None
    except (OSError, igzip_lib.IsalError) as error:  # type: ignore[misc]
        raise ScanError(f"its gzip stream is corrupt ({error})") from None


def _unzstd(source: Reader) -> Iterator[bytes]:
    decompressor = zstandard.ZstdDecompressor(max_window_size=limits.ZSTD_WINDOW_BYTES)
    try:
        while start := source.peek(_LONGEST_FRAME_HEADER):
            if _is_skippable(start):
                if source.skip(8 + int.from_bytes(start[4:8], "little")):
                    raise EOFError
            else:
                frame = decompressor.decompressobj()
                yield from filter(None, map(frame.decompress, _zstd_blocks(source)))
    except EOFError:
        raise ScanError("it is truncated: its zstd stream ends early") from None
    except zstandard.ZstdError as error:
        raise ScanError(f"its zstd stream is corrupt, or needs a window over 128 MiB ({error})") from None


def _zstd_blocks(source: Reader) -> Iterator[bytes]:
    """One frame, in parts that each unpack to at most 128 KiB (RFC 8878, section 3.1.1).

    zstandard's readers bound their output too, but take a truncated frame for a whole one.
    """

    def exactly(size: int) -> bytes:
        if len(content := source.read(size)) < size:
            raise EOFError
        return content

    yield (header := exactly(zstandard.frame_header_size(source.peek(_LONGEST_FRAME_HEADER))))
    is_last = False
    while not is_last:
        fields = int.from_bytes(source.peek(3), "little")
        is_last, is_one_byte_repeated = bool(fields & 1), fields >> 1 & 3 == 1
        yield exactly(3 + (1 if is_one_byte_repeated else fields >> 3))
    if zstandard.get_frame_parameters(header).has_checksum:
        yield exactly(4)


def _is_skippable(start: bytes) -> bool:
    return int.from_bytes(start[:4], "little") in _ZSTD_SKIPPABLE
