"""Small shared objects, built without a compiler. readelf, nm and the dynamic loader accept them."""

import re
import struct

MACHINES = {"amd64": 62, "arm64": 183, "riscv": 243}
SUFFIX_FLAGS = {"": 0, "a": 0x100000, "f": 0x200000}
HEADERS_SIZE = 64 + 3 * 56
BASE_ADDRESS = 0x10000  # Not zero, so that a reader which takes addresses for offsets fails.

LINKED = (".hash", ".dynsym", ".dynstr", ".text", ".rodata", ".nv_fatbin", "__nv_relfatbin", ".dynamic")
"""The order of sections that a linker gives."""


def fatbin(targets, *, payload=bytes(64), ptx_isa=(9, 0)):
    """One container, with an object for each target, such as "90", "90a", "100f" or "ptx80"."""
    entries = b""
    for target in targets:
        ptx, architecture, suffix = re.fullmatch(r"(ptx)?(\d+)([af]?)", target).groups()
        major, minor = ptx_isa if ptx else (1, 8)
        kind, flags = 1 if ptx else 2, 0x11 | SUFFIX_FLAGS[suffix]
        fields = (kind, 0x101, 64, len(payload), minor, major, int(architecture), flags)
        entries += struct.pack("<HHIQ8xHHI8xQ16x", *fields) + payload
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


def library(
    *,
    soname=None,
    needed=(),
    runpath=(),
    rpath=(),
    imports=(),
    exports=(),
    fatbins=(),
    cpu="amd64",
    weak_imports=(),
    sections=None,
    order=LINKED,
):
    """A shared object. Each of `fatbins` is a list of targets, or the bytes that `fatbin` gave.

    `sections` gives the content of others in `order`, such as .rodata.
    """
    strings = bytearray(b"\0")

    def string(text):
        start = len(strings)
        strings.extend(text.encode() + b"\0")
        return start

    tags = [(1, string(name)) for name in needed]
    named = ((14, soname), (15, ":".join(rpath)), (29, ":".join(runpath)))
    tags += [(tag, string(text)) for tag, text in named if text]
    symbols = [bytes(24)]
    text = order.index(".text") + 1
    for names, info, section in ((imports, 0x12, 0), (weak_imports, 0x22, 0), (exports, 0x12, text)):
        address = BASE_ADDRESS if section else 0
        symbols += [struct.pack("<IBxHQ8x", string(name), info, section, address) for name in names]

    count = len(symbols)
    contents = {
        ".hash": struct.pack(f"<{3 + count}I", 1, count, count - 1, 0, *range(count - 1)),
        ".dynsym": b"".join(symbols),
        ".dynstr": bytes(strings),
        ".text": b"\xc3",
        ".nv_fatbin": b"".join(each if isinstance(each, bytes) else fatbin(each) for each in fatbins),
        ".dynamic": bytes(16 * (len(tags) + 6)),
        **(sections or {}),
    }
    contents = {name: contents.get(name, b"") for name in order}
    contents[".shstrtab"] = "\0".join(["", *order, ".shstrtab", ""]).encode()
    offsets, end = {}, HEADERS_SIZE
    for name, content in contents.items():
        offsets[name] = end
        end += len(_aligned(content))

    tables = ((4, ".hash"), (5, ".dynstr"), (6, ".dynsym"))
    tags += [(tag, BASE_ADDRESS + offsets[name]) for tag, name in tables]
    tags += [(10, len(strings)), (11, 24), (0, 0)]
    contents[".dynamic"] = b"".join(struct.pack("<qQ", *tag) for tag in tags)

    header = struct.pack(
        "<4sBBB9xHHI8xQQ4x6H",
        *(b"\x7fELF", 2, 1, 1, 3, MACHINES[cpu], 1, 64, end),
        *(64, 56, 3, 64, len(contents) + 1, len(contents)),
    )
    load = _segment(1, 0, offsets[".shstrtab"], 0x1000)
    dynamic = _segment(2, offsets[".dynamic"], len(contents[".dynamic"]), 8)
    stack = _segment(0x6474E551, 0, 0, 16)
    body = [_aligned(content) for content in contents.values()]
    return b"".join([header, load, dynamic, stack, *body, _section_headers(contents, offsets)])


def _aligned(content):
    return content + bytes(-len(content) % 8)


def _segment(kind, offset, size, alignment):
    address = BASE_ADDRESS + offset
    return struct.pack("<II6Q", kind, 6, offset, address, address, size, size, alignment)


def _section_headers(contents, offsets):
    index = {name: number for number, name in enumerate(contents, 1)}
    special = {  # Type, link, info and the size of an entry.
        ".hash": (5, index[".dynsym"], 0, 4),
        ".dynsym": (11, index[".dynstr"], 1, 24),
        ".dynstr": (3, 0, 0, 0),
        ".dynamic": (6, index[".dynstr"], 0, 16),
        ".shstrtab": (3, 0, 0, 0),
    }
    headers = bytes(64)
    for name, content in contents.items():
        kind, link, info, entry_size = special.get(name, (1, 0, 0, 0))
        flags, address = (0, 0) if name == ".shstrtab" else (2, BASE_ADDRESS + offsets[name])
        name_at = contents[".shstrtab"].index(f"\0{name}\0".encode()) + 1
        fields = (name_at, kind, flags, address, offsets[name], len(content), link, info, 8, entry_size)
        headers += struct.pack("<II4QII2Q", *fields)
    return headers
