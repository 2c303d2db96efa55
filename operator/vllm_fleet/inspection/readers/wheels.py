"""Reads wheels as if they were installed together in /site-packages."""

import io
import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import Event
from typing import BinaryIO, cast

from packaging.utils import canonicalize_name

from vllm_fleet.inspection.checks.records import Distribution, Entry, Tree
from vllm_fleet.inspection.readers import limits
from vllm_fleet.inspection.readers.errors import ScanError, naming
from vllm_fleet.inspection.readers.files import is_wanted, read_entry
from vllm_fleet.inspection.readers.progress import ScanProgress

SITE = "/site-packages"
WHEELS_AT_ONCE = 4

_INSTALLED_IN_SITE = re.compile(r"^/[^/]+\.data/(purelib|platlib)(?=/)")
_INSTALLED_IN_PREFIX = re.compile(r"/[^/]+\.data/data(/.+)")
_OWN_METADATA = re.compile(rf"{SITE}/[^/]+\.dist-info/METADATA")
# zipfile has no one error for a damaged archive.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, OverflowError, RuntimeError, ValueError)
_ZIP64_END = re.compile(rb"PK\x06\x06.{28}(.{8}).{16}PK\x06\x07", re.DOTALL)
_LONGEST_END = 2**16 + 100  # The end records, and a comment.


class _Stoppable(io.BufferedReader):
    """A thread cannot be interrupted, so its file gives up for it."""

    def __init__(self, path: Path, stop: Event) -> None:
        super().__init__(io.FileIO(path))
        self._stop = stop

    def read(self, size: int | None = -1, /) -> bytes:
        if self._stop.is_set():
            raise ScanError("the scan was cancelled")
        return super().read(size)


def scan_wheels(wheels: Sequence[Path], progress: ScanProgress) -> Tree:
    _refuse_rivals(wheels)
    progress.begin(sum(wheel.stat().st_size for wheel in wheels))
    entries: dict[str, Entry] = {}
    stop = Event()
    with ThreadPoolExecutor(WHEELS_AT_ONCE) as pool:
        try:
            for found in pool.map(partial(_scan_wheel, progress=progress, stop=stop), wheels):
                entries |= found
        finally:
            stop.set()
    return Tree(dict(sorted(entries.items())), kind="wheels")


def _refuse_rivals(wheels: Sequence[Path]) -> None:
    seen: dict[str, Path] = {}
    for wheel in wheels:
        name = canonicalize_name(wheel.name.partition("-")[0])
        if (rival := seen.setdefault(name, wheel)) != wheel:
            raise ScanError(
                f"{wheel.parent} holds two wheels of {name}, which cannot be installed together: "
                f"{rival.name} and {wheel.name}. Remove one, or name a single wheel"
            )


def _scan_wheel(wheel: Path, progress: ScanProgress, stop: Event) -> dict[str, Entry]:
    if not wheel.is_file():
        raise ScanError(f"{wheel} is not a regular file")
    with _Stoppable(wheel, stop) as file, naming(str(wheel)):
        _check_count(file)
        try:
            with zipfile.ZipFile(file) as archive:
                entries = dict(_read(archive, wheel.stat().st_size, progress))
        except _DAMAGE as error:
            raise ScanError(f"it is not a wheel, or is truncated or corrupt ({error})") from None
        if not any(isinstance(entries[path], Distribution) for path in filter(_OWN_METADATA.match, entries)):
            raise ScanError("it is not a wheel: it has no .dist-info/METADATA")
    return entries


def _check_count(file: BinaryIO) -> None:
    """Before zipfile holds the whole directory in memory. Only zip64 can count past 65,535."""
    file.seek(max(file.seek(0, io.SEEK_END) - _LONGEST_END, 0))
    if end := _ZIP64_END.search(file.read()):
        limits.ENTRIES.check(int.from_bytes(end[1], "little"))


def _read(archive: zipfile.ZipFile, size: int, progress: ScanProgress) -> Iterator[tuple[str, Entry]]:
    _check_limits(archive.infolist(), size)
    unread = size
    for member in archive.infolist():
        if member.is_dir() or not is_wanted(path := _installed_path(member.filename)):
            continue
        with archive.open(member) as stream:
            if entry := read_entry(path, cast(BinaryIO, stream), member.file_size):
                yield path, entry
            while stream.read(limits.MIB):  # The checksum is compared at the end.
                pass
        progress.advance(member.compress_size)
        unread -= member.compress_size
    progress.advance(unread)


def _check_limits(members: Sequence[zipfile.ZipInfo], size: int) -> None:
    """The directory is enough, because zipfile inflates no member beyond the size declared there."""
    limits.ENTRIES.check(len(members))
    limits.NAME.check(max((len(member.filename) for member in members), default=0))
    unpacked = sum(member.file_size for member in members)
    limits.UNPACKED.check(unpacked)
    limits.expansion(size).check(unpacked)
    if sum(member.compress_size for member in members) > size:
        raise ScanError("it is corrupt: its files overlap")
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
        raise ScanError("it is compressed with something other than deflate")


def _installed_path(name: str) -> str:
    path = posixpath.normpath("/" + name.lstrip("/"))
    if in_prefix := _INSTALLED_IN_PREFIX.fullmatch(path):
        return in_prefix[1]
    return SITE + _INSTALLED_IN_SITE.sub("", path)
