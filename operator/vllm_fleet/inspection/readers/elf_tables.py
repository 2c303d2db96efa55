"""Reads names out of a library's dynamic string and symbol tables."""

import struct
import sys

from vllm_fleet.inspection.checks.symbols import TORCH_SYMBOL
from vllm_fleet.inspection.readers.elf_stream import DamageError

MAX_NAMES_SIZE = 24 << 20
"""Of all the names that are kept. Entries can share their bytes, so the table's size is no limit."""

SYMBOL_FORMATS = {64: "IBxH16x", 32: "I8xBxH"}  # Name, binding and type, section.
LOCAL, WEAK = 0, 2
UNDEFINED = 0


class StringTable:
    def __init__(self, content: bytes) -> None:
        self.content = content
        self._allowance = MAX_NAMES_SIZE

    def at(self, offset: int) -> str:
        end = self.content.find(b"\0", offset) if offset < len(self.content) else -1
        if end < 0:
            raise DamageError("a name lies outside its dynamic string table")
        self._allowance -= sys.getsizeof("") + end - offset
        if self._allowance < 0:
            raise DamageError(f"its names take more than {MAX_NAMES_SIZE >> 20} MiB")
        return self.content[offset:end].decode(errors="replace")


def torch_symbols(
    table: bytes, strings: StringTable, *, bits: int, little_endian: bool
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The imports and the exports.

    This bypasses pyelftools, which builds several objects for each symbol and takes seconds over one of
    PyTorch's libraries.
    """
    symbol = struct.Struct(("<" if little_endian else ">") + SYMBOL_FORMATS[bits])
    whole_symbols = memoryview(table)[: len(table) - len(table) % symbol.size]
    content, matches = strings.content, TORCH_SYMBOL.match
    imports, exports = set(), set()
    for name, info, section in symbol.iter_unpack(whole_symbols):
        if name >= len(content):
            raise DamageError("a symbol's name lies outside its dynamic string table")
        if not matches(content, name) or info >> 4 == LOCAL:
            continue
        if section != UNDEFINED:
            exports.add(strings.at(name))
        elif info >> 4 != WEAK:
            imports.add(strings.at(name))
    return tuple(sorted(imports)), tuple(sorted(exports))
