"""Writes a report to standard output."""

import json
import sys
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import yaml
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from vllm_fleet.api.base import Manifest, Model
from vllm_fleet.cli.options import Format
from vllm_fleet.cli.terminal import printable

M = TypeVar("M", bound=Model)

UNKNOWN = "?"
ABSENT = "-"

_PIPED_PROSE_WIDTH = 80
_UNLIMITED = 10_000
_NARROWEST_PROSE = 20
_NAME_COLUMNS = ("POOL", "CARD", "WORKLOAD", "NAMESPACE", "NAME", "IMAGE", "POOLS", "CHECK", "OLD", "NEW")


def print_report(report: M, output: Format, print_table: Callable[[M], None]) -> None:
    if output is Format.TABLE:
        print_table(report)
    else:
        print_data(report, output)


def print_data(report: Model, output: Format) -> None:
    print_manifest(report.model_dump(mode="json", by_alias=True), output)


def print_manifest(data: Manifest, output: Format) -> None:
    sys.stdout.write(
        yaml.safe_dump(data, sort_keys=False) if output is Format.YAML else json.dumps(data, indent=2) + "\n"
    )


def cell(value: object, style: str = "") -> Text:
    """A Text, since Rich would read markup in a string."""
    return value if isinstance(value, Text) else Text(UNKNOWN if value is None else printable(value), style)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        grid.add_column(header, overflow="fold", no_wrap=header not in _NAME_COLUMNS)
    for row in rows:
        grid.add_row(*map(cell, row))
    return grid


def labelled(rows: Sequence[tuple[str, Text]]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for label, text in rows:
        grid.add_row(cell(f"{label}:", "bold"), text)
    return grid


class ReportWriter:
    """Fits a terminal. In a pipe, a table's row stays on one line, for grep."""

    def __init__(self) -> None:
        self._console = Console(highlight=False)
        is_terminal = sys.stdout.isatty()
        self._prose_width = self._console.width if is_terminal else _PIPED_PROSE_WIDTH
        self._console.width = self._console.width if is_terminal else _UNLIMITED

    def gap(self) -> None:
        sys.stdout.write("\n")

    def text(self, text: str, *, lead: str = "", style: str = "") -> None:
        """A paragraph that hangs from `lead`. Long words stay whole, so that they can be copied."""
        width = max(self._prose_width - len(lead), _NARROWEST_PROSE)
        lines = textwrap.wrap(printable(text), width, break_long_words=False, break_on_hyphens=False)
        self.show(Text(lead + f"\n{' ' * len(lead)}".join(lines), style))

    def table(self, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        self.show(table(headers, rows))

    def show(self, content: RenderableType) -> None:
        # Captured, because Rich pads lines with spaces and exits with 1 on a closed pipe.
        with self._console.capture() as captured:
            self._console.print(content, soft_wrap=isinstance(content, Text))
        sys.stdout.writelines(f"{line.rstrip()}\n" for line in captured.get().splitlines())
