"""Reads a shared object in one forward pass, as it comes out of a compressed archive.

The program headers come first and locate the dynamic segment, which locates the string and symbol tables.
Until that segment has gone by, the two places where tables can precede it are kept: the start of the file,
where linkers put them, and the bytes just before it, where patchelf does. After it, all places are known.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any, BinaryIO

from elftools.construct import ConstructError
from elftools.elf.constants import P_FLAGS
from elftools.elf.enums import ENUM_DT_FLAGS_1
from elftools.elf.structs import ELFStructs

from vllm_fleet.inspection.checks.records import Library
from vllm_fleet.inspection.readers.elf_stream import DamageError, SparseFile
from vllm_fleet.inspection.readers.elf_tables import StringTable, torch_symbols
from vllm_fleet.inspection.readers.fatbin import FatbinFinder

MAX_TABLE_SIZE = 32 << 20
"""Also how much of the file's start is kept. Triton's tables, the largest seen, end at 18 MiB."""
MAX_SYMBOLS_SIZE = 12 << 20
KEPT_BEFORE_DYNAMIC = 32 << 20
"""The libcusparseLt of PyTorch 2.9.1 needs more than 16 MiB."""
MAX_ENTRIES = 4096
"""Of segments, sections or dynamic tags. Libraries have a few dozen of each."""
MAX_RANGES = 16
"""Of those that every page or container is compared with."""

MAGIC = b"\x7fELF"
TAG_SIZE = 16
CPUS = {("EM_X86_64", 64): "amd64", ("EM_AARCH64", 64): "arm64"}
TABLE_TAGS = (
    "DT_STRTAB",
    "DT_HASH",
    "DT_GNU_HASH",
    "DT_VERSYM",
    "DT_VERDEF",
    "DT_VERNEED",
    "DT_RELA",
    "DT_REL",
)


def read_library(stream: BinaryIO, size: int) -> Library | None:
    """None if it is no shared object. The file's faults become `damage`; the stream's own are raised."""
    reader = _Reader(stream, size)
    try:
        return reader.read()
    except DamageError as error:
        return reader.library and replace(reader.library, damage=str(error))


@cache
def _structs(bits: int, little_endian: bool) -> ELFStructs:
    structs = ELFStructs(little_endian, bits)
    structs.create_basic_structs()
    structs.create_advanced_structs()
    return structs


def _span(start: int, size: int) -> range:
    return range(start, start + size)


def _exact_symbols(at_most: range, sections: list[Any]) -> range:
    size = next((each.sh_size for each in sections if each.sh_type == "SHT_DYNSYM"), len(at_most))
    if size > len(at_most):
        raise DamageError(f"its dynamic symbol table overruns its place or {MAX_SYMBOLS_SIZE >> 20} MiB")
    return at_most[:size]


class _Reader:
    def __init__(self, stream: BinaryIO, size: int) -> None:
        self.library: Library | None = None
        """What is known so far."""
        self._size = size
        self._fatbins = FatbinFinder(size)
        self._file = SparseFile(stream, size, self._fatbins.watch)

    def read(self) -> Library | None:
        if not self._read_header() or not self._read_segments():
            return None
        tags = self._read_tags()
        values = dict(tags)
        if values.get("DT_FLAGS_1", 0) & ENUM_DT_FLAGS_1["DF_1_PIE"]:
            return None
        strings_span, symbols_span = self._locate_tables(values)
        self._file.keep_only([strings_span, symbols_span, self._section_headers])

        strings = StringTable(self._file.read(strings_span, "dynamic string table"))
        self._file.keep_only([symbols_span, self._section_headers])
        self.library = library = self._with_names(tags, strings)

        sections = list(self._parse(self._structs.Elf_Shdr, self._section_headers, "section headers"))
        imports, exports = torch_symbols(
            self._file.read(_exact_symbols(symbols_span, sections), "dynamic symbol table"),
            strings,
            bits=self._structs.elfclass,
            little_endian=self._structs.little_endian,
        )
        self.library = library = replace(library, torch_imports=imports, torch_exports=exports)

        ends = [load.p_offset + load.p_filesz for load in self._loads if load.p_filesz]
        self._file.advance_to(max([*ends, self._size]), "content")
        return self._fatbins.add_to(library, self._fatbin_sections(sections))

    def _read_header(self) -> bool:
        if self._file.read(range(len(MAGIC)), "header") != MAGIC:
            return False
        self.library = Library(cpu="unknown")
        word_size, byte_order = self._file.read(_span(len(MAGIC), 2), "header")
        if not {word_size, byte_order} <= {1, 2}:
            raise DamageError("its header names no valid word size and byte order")
        self._structs = structs = _structs(32 * word_size, byte_order == 1)
        [self._header] = self._parse(structs.Elf_Ehdr, range(structs.Elf_Ehdr.sizeof()), "header")
        machine = self._header.e_machine
        self.library = Library(cpu=CPUS.get((machine, structs.elfclass), str(machine)))
        self._section_headers = _span(self._header.e_shoff, self._header.e_shnum * structs.Elf_Shdr.sizeof())
        return bool(self._header.e_type == "ET_DYN")

    def _read_segments(self) -> bool:
        size, layout = self._size, self._structs.Elf_Phdr
        # Program headers that were moved to the end leave nothing to go by until then.
        last = range(size - KEPT_BEFORE_DYNAMIC, size)
        self._file.keep_only([range(MAX_TABLE_SIZE), last, self._section_headers])
        table = _span(self._header.e_phoff, self._header.e_phnum * layout.sizeof())
        segments = list(self._parse(layout, table, "program headers"))
        self._loads = loads = [each for each in segments if each.p_type == "PT_LOAD"]
        dynamic = next((each for each in segments if each.p_type == "PT_DYNAMIC"), None)
        if dynamic is None or not loads:
            raise DamageError("it has no dynamic segment to load")
        self._dynamic = _span(dynamic.p_offset, dynamic.p_filesz)

        data_start = min((load.p_offset for load in loads if load.p_flags & P_FLAGS.PF_W), default=0)
        before = range(max(data_start, dynamic.p_offset - KEPT_BEFORE_DYNAMIC), dynamic.p_offset)
        first = _span(loads[0].p_offset, loads[0].p_filesz)[:MAX_TABLE_SIZE]
        self._file.keep_only([first, before, self._dynamic[: MAX_ENTRIES * TAG_SIZE], self._section_headers])

        # A linker that keeps the headers out of executable segments keeps constants out of them too.
        pure_code = 0 if loads[0].p_flags & P_FLAGS.PF_X else P_FLAGS.PF_X
        searched = [_span(load.p_offset, load.p_filesz) for load in loads if not load.p_flags & pure_code]
        if len(searched) <= MAX_RANGES:
            self._fatbins.code_ranges = searched
        self._fatbins.names_from = data_start
        return bool(self._dynamic)  # It is empty in a file of debug symbols.

    def _read_tags(self) -> list[tuple[str, int]]:
        tags: list[tuple[str, int]] = []
        for tag in self._parse(self._structs.Elf_Dyn, self._dynamic, "dynamic segment"):
            if tag.d_tag == "DT_NULL":
                return tags
            tags.append((tag.d_tag, tag.d_val))
        raise DamageError("its dynamic segment has no end")

    def _locate_tables(self, values: dict[str, int]) -> tuple[range, range]:
        if not {"DT_STRTAB", "DT_STRSZ", "DT_SYMTAB"} <= values.keys():
            raise DamageError("its dynamic segment names no string table or no symbol table")
        if values["DT_STRSZ"] > MAX_TABLE_SIZE:
            raise DamageError(f"its dynamic string table is larger than {MAX_TABLE_SIZE >> 20} MiB")
        strings = _span(self._loaded_from(values["DT_STRTAB"]).start, values["DT_STRSZ"])
        # Only a section header has the symbol table's size, but it ends before the next table begins.
        address = values["DT_SYMTAB"]
        distances = [values[tag] - address for tag in TABLE_TAGS if values.get(tag, 0) > address]
        return strings, self._loaded_from(address)[: min([*distances, MAX_SYMBOLS_SIZE])]

    def _loaded_from(self, address: int) -> range:
        """The bytes of the file from this address to the end of its segment."""
        for load in self._loads:
            if 0 <= address - load.p_vaddr < load.p_filesz:
                return range(load.p_offset + address - load.p_vaddr, load.p_offset + load.p_filesz)
        raise DamageError("its dynamic segment points outside the file")

    def _with_names(self, tags: list[tuple[str, int]], strings: StringTable) -> Library:
        def names(wanted: str) -> list[str]:
            return [strings.at(value) for tag, value in tags if tag == wanted]

        def folders(wanted: str) -> tuple[str, ...]:
            paths = [path for path in names(wanted)[-1:] if path]
            return tuple(folder for path in paths for folder in path.split(":", MAX_ENTRIES))

        assert self.library
        return replace(
            self.library,
            soname=next(reversed(names("DT_SONAME")), None),
            needed=tuple(names("DT_NEEDED")),
            rpath=folders("DT_RPATH"),
            runpath=folders("DT_RUNPATH"),
        )

    def _fatbin_sections(self, sections: list[Any]) -> list[range] | None:
        if not sections:
            return None
        if self._header.e_shstrndx >= len(sections):
            raise DamageError("it has no table of section names")
        names, seen = sections[self._header.e_shstrndx].sh_offset, set(self._fatbins.name_offsets)
        found = [_span(each.sh_offset, each.sh_size) for each in sections if names + each.sh_name in seen]
        if len(found) > MAX_RANGES:
            raise DamageError(f"it has {len(found)} sections named .nv_fatbin")
        return found

    def _parse(self, layout: Any, span: range, what: str) -> Iterator[Any]:
        size = layout.sizeof()
        if span[MAX_ENTRIES * size :]:
            raise DamageError(f"it has more than {MAX_ENTRIES} entries in its {what}")
        data = self._file.read(span, what)
        try:
            for at in range(0, len(data) - size + 1, size):
                yield layout.parse(data[at : at + size])
        except ConstructError as error:
            raise DamageError(f"its {what} cannot be parsed") from error
