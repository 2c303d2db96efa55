"""The CSV of `nvidia-smi --query-gpu=name,driver_version,compute_cap`, for machines outside any cluster."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from vllm_fleet.compat.nodes.gfd import CPU
from vllm_fleet.compat.nodes.gpu_facts import Report
from vllm_fleet.compat.nodes.gpu_models import gpu_model_of
from vllm_fleet.compat.nodes.node import Node
from vllm_fleet.compat.versions import Version

_QUERY = "nvidia-smi --query-gpu=name,driver_version,compute_cap --format=csv"
_DEFAULT_COLUMNS = ("name", "driver_version", "compute_cap")
_NOT_AVAILABLE = re.compile(
    r"(n/a|not supported|unknown( error)?|insufficient permissions|err!|\[.*\])?", re.I
)
_LOST_GPU = "Unable to determine the device handle"
# With --format=csv,noheader.
_BARE_ROW = re.compile(r"[\w -]+, *[0-9]{3}(\.[0-9]+)+ *(,|$)")
_FORMS = {
    "driver_version": (r"[1-9][0-9]{2,3}(\.[0-9]{1,4}){0,2}", "a driver version such as 580.65.06"),
    "compute_cap": (r"[1-9][0-9]?\.[0-9]", "a compute capability such as 9.0"),
    "memory.total": (r"[0-9]{1,9}( MiB)?", "an amount such as 81559 MiB"),
}

Row = dict[str, str]


def smi_nodes(text: str) -> list[Node] | None:
    """A node for each kind of GPU. None if the text is no such CSV; ValueError if it is a faulty one."""
    lines = text.splitlines()
    if any("NVIDIA-SMI" in line for line in lines[:5]):
        raise ValueError(f"it holds nvidia-smi's own table or an error of it; save `{_QUERY}`")
    first = next((line for line in lines if line.strip() and not line.startswith(_LOST_GPU)), "")
    if not (_header(first) or _BARE_ROW.match(first)):
        return None
    kinds = Counter(_report(row, number) for number, row in _rows(lines))
    if not kinds:
        raise ValueError("it has nvidia-smi's header, and lists no GPU")
    return [_node(f"machine-{index}", *kind) for index, kind in enumerate(kinds.items(), start=1)]


def _header(line: str) -> Sequence[str]:
    """The columns that the line names, if it is a header."""
    columns = [cell.strip().removesuffix(" [MiB]") for cell in line.split(",")]
    if _FORMS.keys().isdisjoint(columns):
        return ()
    if not {"name", "driver_version"}.issubset(columns):
        raise ValueError(f"it lacks the column name or driver_version; save `{_QUERY}`")
    return columns


def _rows(lines: Sequence[str]) -> Iterator[tuple[int, Row]]:
    columns: Sequence[str] = _DEFAULT_COLUMNS
    for number, line in enumerate(lines, start=1):
        if header := _header(line):  # Several machines' output may be joined.
            columns = header
        elif line.startswith(_LOST_GPU):  # It stands in the place of that GPU's row.
            yield number, {"name": "unknown", "driver_version": "unknown"}
        elif line.strip():
            row = dict(zip(columns, map(str.strip, line.split(",")), strict=False))
            if not {"name", "driver_version"}.issubset(row):
                raise ValueError(f"line {number} has too few columns for a row of `{_QUERY}`")
            yield number, row


def _report(row: Row, line: int) -> Report:
    driver, capability, memory = (_value(row, column, line) for column in _FORMS)
    if not (row["name"] and row["driver_version"]):
        raise ValueError(f"line {line} lacks a GPU's name or its driver version")
    return Report(
        "nvidia-smi",
        product=None if _NOT_AVAILABLE.fullmatch(row["name"]) else row["name"],
        driver=Version.parse(driver),
        capability=Version.parse(capability),
        memory_mib=int(memory.removesuffix(" MiB")) if memory else None,
    )


def _value(row: Row, column: str, line: int) -> str | None:
    text = row.get(column, "")
    if _NOT_AVAILABLE.fullmatch(text):
        return None
    pattern, expected = _FORMS[column]
    if not re.fullmatch(pattern, text):
        raise ValueError(f"line {line} has {text[:40]!r} where {expected} belongs")
    return text


def _node(name: str, report: Report, gpus: int) -> Node:
    model = gpu_model_of(report.product)
    return Node(name, {CPU: model.cpu if model else "amd64"}, (("nvidia.com/gpu", gpus),), reports=(report,))
