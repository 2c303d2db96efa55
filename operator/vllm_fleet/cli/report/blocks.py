"""What a record is made of. All text is plain and untrusted; a pair of backticks marks code in prose."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from vllm_fleet.api.checks import Check
from vllm_fleet.api.migration_status import Member
from vllm_fleet.cli.terminal import printable


class CodeSpan(str):
    """A name or a reference, shown exactly."""


class Badge(str):
    """A phase, a state or a result."""


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class FactList:
    rows: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Listing:
    language: str
    lines: Sequence[str]


@dataclass(frozen=True)
class Timeline:
    members: Sequence[Member]
    start: datetime
    end: datetime


@dataclass(frozen=True)
class Figures:
    checks: Sequence[Check]


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence["Block"]
    badge: str = ""


Block = Paragraph | FactList | Table | Listing | Timeline | Figures | Section


def spans(text: str) -> Iterator[str]:
    """One printable line, as runs of prose and of Code."""
    if isinstance(text, CodeSpan):
        yield CodeSpan(printable(text))
        return
    for position, part in enumerate(re.split("`([^`]+)`", printable(text))):
        yield CodeSpan(part) if position % 2 else part


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S}"


def lapse(start: datetime, end: datetime) -> str:
    minutes, seconds = divmod(max(round((end - start).total_seconds()), 0), 60)
    hours, minutes = divmod(minutes, 60)
    return (
        f"{hours} h {minutes} min" if hours else f"{minutes} min {seconds} s" if minutes else f"{seconds} s"
    )
