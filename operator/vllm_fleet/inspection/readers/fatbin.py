"""Finds the GPU code in a library while it goes by.

NVIDIA does not document the format. A container is a 16-byte header and a run of objects, each a header
and a payload. Only the headers are read: nothing is decompressed.

Which bytes are the .nv_fatbin section is known only at the end of the file. So every container is noted,
and those elsewhere are left out afterwards. __nv_relfatbin, for one, is input for a linker and never runs.
"""

import re
import struct
from array import array
from collections import Counter, deque
from dataclasses import dataclass, replace

from vllm_fleet.inspection.checks.records import DeviceCode, Library
from vllm_fleet.inspection.readers.elf_stream import DamageError, overlap

SECTION_NAME = b".nv_fatbin\0"
SIGNATURE = re.compile(re.escape(struct.pack("<IHH", 0xBA55ED50, 1, 16)))
"""Magic, version and the header's size. bytes.find is several times slower over runs of zeros."""
CONTAINER = struct.Struct("<8xQ")
OBJECT = struct.Struct("<H2xIQ8xHHI8xQ")
PTX, MACHINE_CODE = 1, 2
SUFFIXES = {0: "", 0x100000: "a", 0x200000: "f"}
SUFFIX_FLAGS = 0x300000
HIGHEST_ARCHITECTURE = 999
LARGEST_PADDING = 7  # Containers are aligned to 8 bytes.
NAMES_PER_PAGE = 16

MAX_HEADERS = 250_000
"""Of containers and objects together, real or not."""


@dataclass(frozen=True, slots=True)
class _Fatbin:
    start: int
    end: int
    objects: "array[int]"
    """Five numbers for each: kind, architecture, suffix flags, version and size."""


class FatbinFinder:
    def __init__(self, size: int) -> None:
        self.code_ranges = [range(size)]
        """Where containers can begin. Narrowing it saves time."""
        self.names_from = 0
        """Likewise for the table of section names."""
        self.name_offsets: deque[int] = deque(maxlen=1000)
        """Where the section's name was seen. That spares keeping a table whose place is not yet known."""
        self._size = size
        self._containers: list[_Fatbin] = []
        self._open: _Fatbin | None = None
        self._next = 0
        self._headers = 0
        self._carried = b""

    def watch(self, offset: int, page: bytes) -> None:
        """Takes the file's pages, in order."""
        span = range(offset - len(self._carried), offset + len(page))
        inside_payload = self._next >= span.stop
        has_names = span.stop > self.names_from
        has_code = not inside_payload and (self._open or any(overlap(span, r) for r in self.code_ranges))
        data = self._carried + page if has_names or has_code else b""
        if has_names:
            self._find_name(span.start, data)
        if has_code:
            self._walk(span.start, data)
        # A header may lie across two pages.
        self._carried = (self._carried + page[-OBJECT.size :])[-OBJECT.size :]

    def add_to(self, library: Library, sections: list[range] | None) -> Library:
        """Adds the code in these sections, or all that was found if the file has no section headers."""
        if self._headers > MAX_HEADERS:
            raise DamageError(f"it has more than {MAX_HEADERS} fatbin headers")
        if sections is None:
            return _with_code(library, self._containers)
        containers = [each for each in self._containers if any(each.start in span for span in sections)]
        library = _with_code(library, containers)
        for section in sections:
            if (gap := _first_gap(section, containers)) is not None:
                return replace(library, damage=f"its .nv_fatbin section is corrupt from byte {gap}")
        return library

    def _find_name(self, base: int, data: bytes) -> None:
        at = len(data)
        for _ in range(NAMES_PER_PAGE):
            if (at := data.rfind(SECTION_NAME, 0, at)) < 0:
                return
            self.name_offsets.append(base + at)

    def _walk(self, base: int, data: bytes) -> None:
        while self._headers <= MAX_HEADERS:
            at = max(self._next - base, 0)
            if self._open:
                if at + OBJECT.size > len(data):
                    return
                self._read_object(self._open, data, at)
            else:
                found = SIGNATURE.search(data, at)
                if not found or (at := found.start()) + CONTAINER.size > len(data):
                    return
                self._next = base + at + CONTAINER.size
                end = self._next + CONTAINER.unpack_from(data, at)[0]
                self._open = _Fatbin(base + at, end, array("Q")) if end <= self._size else None
            self._headers += 1
            if self._open and self._next == self._open.end:
                self._containers.append(self._open)
                self._open = None

    def _read_object(self, container: _Fatbin, data: bytes, at: int) -> None:
        kind, header_size, size, minor, major, architecture, flags = OBJECT.unpack_from(data, at)
        end = self._next + header_size + size
        if header_size < OBJECT.size or end > container.end or architecture > HIGHEST_ARCHITECTURE:
            self._open = None  # Corrupt, or the signature was chance. The search goes on from here.
            return
        if kind in (PTX, MACHINE_CODE):  # Others, such as LTO-IR, are for linkers.
            container.objects.extend((kind, architecture, flags & SUFFIX_FLAGS, major << 16 | minor, size))
        self._next = end


def _first_gap(section: range, containers: list[_Fatbin]) -> int | None:
    """Where the containers stop filling the section exactly."""
    covered = section.start
    for container in containers:
        if container.start in section:
            if container.start - covered > LARGEST_PADDING or container.end > section.stop:
                return covered
            covered = container.end
    return covered if section.stop - covered > LARGEST_PADDING else None


def _with_code(library: Library, containers: list[_Fatbin]) -> Library:
    counts: Counter[tuple[bool, int, str]] = Counter()
    sizes: Counter[tuple[bool, int, str]] = Counter()
    newest_ptx = 0
    for container in containers:
        for at in range(0, len(container.objects), 5):
            kind, architecture, flags, version, size = container.objects[at : at + 5]
            target = (kind == PTX, architecture, SUFFIXES.get(flags, "a"))
            counts[target] += 1
            sizes[target] += size
            if kind == PTX:
                newest_ptx = max(newest_ptx, version)
    return replace(
        library,
        device_code=tuple(DeviceCode(*target, counts[target], sizes[target]) for target in sorted(counts)),
        fatbins=len(containers),
        ptx_isa=f"{newest_ptx >> 16}.{newest_ptx & 0xFFFF}" if newest_ptx else None,
    )
