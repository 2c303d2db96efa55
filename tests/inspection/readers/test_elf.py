import io
import struct
import tracemalloc

import pytest
from elftools.elf.elffile import ELFFile

from tests.inspection.readers.binaries import LINKED, fatbin, library
from tests.inspection.readers.fuzz import fuzz
from vllm_fleet.inspection.checks.records import DeviceCode, Library
from vllm_fleet.inspection.readers import elf, elf_stream, elf_tables
from vllm_fleet.inspection.readers import fatbin as fatbin_reader
from vllm_fleet.inspection.readers.elf import read_library

STREAM = "_ZN3c104cuda20getCurrentCUDAStreamEa"
VTABLE = "_ZTVN3c105ErrorE"
CONTENT = {
    "soname": "libkernels.so.1",
    "needed": ["libcudart.so.13", "libc10.so"],
    "rpath": ["/opt/lib"],
    "runpath": ["$ORIGIN", "$ORIGIN/../torch/lib"],
    "imports": [STREAM, "aoti_torch_get_dim", "malloc"],
    "weak_imports": ["_ZTHN3c104impl26raw_local_dispatch_key_setE"],
    "exports": [VTABLE, "PyInit_kernels"],
    "fatbins": [["80", "90a", "ptx80"], ["80", "100f"]],
}
RECORD = Library(
    cpu="amd64",
    soname="libkernels.so.1",
    needed=("libcudart.so.13", "libc10.so"),
    rpath=("/opt/lib",),
    runpath=("$ORIGIN", "$ORIGIN/../torch/lib"),
    torch_imports=(STREAM, "aoti_torch_get_dim"),
    torch_exports=(VTABLE,),
    device_code=(
        DeviceCode(False, 80, "", 2, 128),
        DeviceCode(False, 90, "a", 1, 64),
        DeviceCode(False, 100, "f", 1, 64),
        DeviceCode(True, 80, "", 1, 64),
    ),
    fatbins=2,
    ptx_isa="9.0",
)
TYPE, SECTION_COUNT = 16, 60  # Offsets in the ELF header.


class Pipe:
    """Can only be read, and may give less than was asked."""

    def __init__(self, data, most=1 << 30):
        source = io.BytesIO(data)
        self.read = lambda size: source.read(min(size, most))


def read(data):
    return read_library(Pipe(data), len(data))


def edited(data, at, layout, *values):
    data = bytearray(data)
    struct.pack_into(layout, data, at, *values)
    return bytes(data)


def offset_of(data, section):
    return ELFFile(io.BytesIO(data)).get_section_by_name(section)["sh_offset"]


def moved_last(*names):
    return (*(name for name in LINKED if name not in names), *names)


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(elf_stream, "PAGE_SIZE", 1024)
    monkeypatch.setattr(elf, "MAX_TABLE_SIZE", 4096)
    monkeypatch.setattr(elf, "KEPT_BEFORE_DYNAMIC", 4096)


def test_a_library_is_read_from_a_stream_that_trickles():
    data = library(**CONTENT)
    assert read_library(Pipe(data, most=7), len(data)) == RECORD


def test_the_cpu_is_named_as_images_name_it():
    assert [read(library(cpu=cpu)).cpu for cpu in ("arm64", "riscv")] == ["arm64", "EM_RISCV"]


@pytest.mark.parametrize("page_size", [8, 41, 47, 48, 49, 64, 100, 257])
def test_headers_may_lie_across_pages(monkeypatch, page_size):
    monkeypatch.setattr(elf_stream, "PAGE_SIZE", page_size)
    assert read(library(**CONTENT)) == RECORD


@pytest.mark.parametrize(
    "order",
    [
        LINKED,
        moved_last(".dynstr"),
        moved_last(".dynstr", ".dynsym", ".hash"),
        moved_last(".dynsym", ".dynstr", ".dynamic"),
        moved_last(".dynsym", ".dynamic", ".dynstr"),
        moved_last(".rodata", ".dynsym", ".dynstr"),
    ],
)
def test_tables_are_found_wherever_patchelf_moves_them(small_limits, order):
    assert read(library(**CONTENT, sections={".rodata": bytes(50_000)}, order=order)) == RECORD


def test_program_headers_may_be_moved_to_the_end(small_limits):
    data = library(**CONTENT, sections={".rodata": bytes(50_000)})
    assert read(edited(data, 32, "<Q", len(data)) + data[64 : 64 + 3 * 56]) == RECORD


def test_a_table_that_went_by_unkept_is_reported(small_limits):
    filler = {".text": bytes(50_000), ".rodata": bytes(50_000)}
    data = library(**CONTENT, sections=filler, order=moved_last(".dynstr", ".rodata", ".dynamic"))
    assert "string table cannot be reached in one pass" in read(data).damage


def test_memory_does_not_grow_with_the_library(small_limits):
    data = library(fatbins=[fatbin(["90"], payload=bytes(1 << 20))], sections={".rodata": bytes(1 << 20)})
    tracemalloc.start()
    try:
        assert read(data).device_code == (DeviceCode(False, 90, "", 1, 1 << 20),)
        assert tracemalloc.get_traced_memory()[1] < len(data) / 4
    finally:
        tracemalloc.stop()


def test_only_the_code_in_the_fatbin_section_counts():
    chance = fatbin(["75"])[:8] + struct.pack("<Q", 600)
    elsewhere = {".rodata": fatbin(["52"]) + chance, "__nv_relfatbin": fatbin(["70"])}
    assert read(library(**CONTENT, sections=elsewhere)) == RECORD


def test_a_container_inside_a_payload_does_not_count():
    found = read(library(fatbins=[fatbin(["90"], payload=fatbin(["52"]))]))
    assert [code.architecture for code in found.device_code] == [90]


def test_only_alignment_may_lie_between_containers():
    assert read(library(fatbins=[fatbin(["90"], payload=b"x"), bytes(7), ["80"]])).damage is None
    assert "corrupt" in read(library(fatbins=[["90"], bytes(8), ["80"]])).damage


def test_the_newest_ptx_version_is_compared_as_numbers():
    containers = [fatbin(["ptx80"], ptx_isa=version) for version in ((9, 2), (10, 0), (8, 8))]
    assert read(library(fatbins=containers)).ptx_isa == "10.0"


def test_section_headers_are_not_needed():
    assert read(edited(library(**CONTENT), SECTION_COUNT, "<H", 0)) == RECORD


def test_other_files_are_no_libraries():
    data = library(soname="x")
    relocatable, executable = (edited(data, TYPE, "<H", kind) for kind in (1, 2))
    position_independent = edited(data, offset_of(data, ".dynamic"), "<qQ", 0x6FFFFFFB, 0x8000000)
    debug_symbols = edited(data, 64 + 56 + 32, "<Q", 0)
    for other in (b"", b"INPUT(libc.so.6)\n", relocatable, executable, position_independent, debug_symbols):
        assert read(other) is None


def test_a_truncated_library_keeps_what_could_be_read():
    found = read(library(**CONTENT)[:-10])
    assert found.needed == RECORD.needed
    assert "before the end of its section headers" in found.damage


def test_a_stream_that_ends_early_is_damage():
    data = library(**CONTENT)
    for end in (4, 5, 500):
        assert f"the file ends at byte {end}," in read_library(Pipe(data[:end]), len(data)).damage
    assert f"the file ends at byte {len(data)}" in read_library(Pipe(data), len(data) + 1).damage


@pytest.mark.parametrize(
    ("field", "layout", "value"),
    [(0, "<I", 0), (8, "<Q", 1 << 63), (8, "<Q", 8), (20, "<I", 0), (24, "<Q", (1 << 64) - 64)],
    ids=["magic", "huge container", "short container", "empty header", "payload that wraps around"],
)
def test_a_corrupt_container_is_reported_and_the_next_is_read(field, layout, value):
    data = library(**CONTENT)
    start = offset_of(data, ".nv_fatbin")
    found = read(edited(data, start + field, layout, value))
    assert found.damage == f"its .nv_fatbin section is corrupt from byte {start}"
    assert [code.architecture for code in found.device_code] == [80, 100]


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [
        (fatbin_reader, "MAX_HEADERS", "more than 5 fatbin headers"),
        (elf, "MAX_ENTRIES", "more than 5 entries"),
        (elf, "MAX_TABLE_SIZE", "string table is larger"),
        (elf, "MAX_SYMBOLS_SIZE", "symbol table overruns"),
        (elf_tables, "MAX_NAMES_SIZE", "names take more"),
    ],
)
def test_limits_are_reported(monkeypatch, module, limit, message):
    monkeypatch.setattr(module, limit, 5)
    assert message in read(library(**CONTENT)).damage


def test_seeded_fuzzing():
    outcomes = fuzz(range(800))
    assert min(outcomes["damage"], outcomes["read"]) > 100
