"""Which files are worth reading, and the record that each becomes."""

import re
from typing import BinaryIO

from packaging.metadata import parse_email

from vllm_fleet.inspection.checks.records import Distribution, Entry, Text
from vllm_fleet.inspection.readers.elf import read_library

MAX_TEXT_BYTES = 2**16
MAX_METADATA_BYTES = 2**20

# By the end of the path alone: an installer's cache may hold the content, and site-packages a hard link.
_LIBRARY = re.compile(r"\.so(\.\d[\w.+-]*)?\Z")
_METADATA = re.compile(r"(\.dist-info/METADATA|\.egg-info/PKG-INFO)\Z")
_TEXT = re.compile(
    r"(/ld\.so\.conf(\.d/[^/]+)?|/pyvenv\.cfg|\.pth|/torch/version\.py|/vllm/_?version\.py)\Z",
)
_MARKER = "/conda-meta/history"  # It tells a conda prefix. What it says does not matter.
_BLANK_LINE = re.compile(rb"\n\r?\n")


def is_wanted(path: str) -> bool:
    return bool(_LIBRARY.search(path) or _METADATA.search(path) or _TEXT.search(path)) or path.endswith(
        _MARKER
    )


def read_entry(path: str, stream: BinaryIO, size: int) -> Entry | None:
    """None if the file is not what its name suggests, such as a linker script or weights in a .pth file."""
    if path.endswith(_MARKER):
        return Text("")
    if _METADATA.search(path):
        return _distribution(path, stream.read(MAX_METADATA_BYTES))
    if _TEXT.search(path):
        return Text(stream.read(size).decode("utf-8-sig", "replace")) if size <= MAX_TEXT_BYTES else None
    return read_library(stream, size)


def _distribution(path: str, content: bytes) -> Distribution:
    headers, *description = _BLANK_LINE.split(content, maxsplit=1)
    fields, _ = parse_email(headers.decode("utf-8-sig", "replace"))
    name, version = fields.get("name", "").strip(), fields.get("version", "").strip()
    damage = None
    if not name or not version:
        damage = "its metadata has no name or no version"
    elif not description and len(content) == MAX_METADATA_BYTES:
        damage = "its metadata is larger than 1 MiB"
    folder_name, _, folder_version = path.split("/")[-2].rpartition(".")[0].partition("-")
    requires = tuple(" ".join(line.split()) for line in fields.get("requires_dist", ()))
    return Distribution(name or folder_name, version or folder_version, requires, damage)
