"""The record as Markdown, with GitHub's tables."""

import re
from collections.abc import Iterable, Iterator, Sequence

from vllm_fleet.api.migration_status import Member
from vllm_fleet.cli.output import ABSENT
from vllm_fleet.cli.report.blocks import (
    Block,
    CodeSpan,
    FactList,
    Figures,
    Listing,
    Paragraph,
    Section,
    Table,
    Timeline,
    moment,
    spans,
)
from vllm_fleet.migration.snapshot import named

# What starts markup, a link, a mention or a formula anywhere, and what starts a list at the head of a line.
_MARKUP = re.compile(r"[\\`*_\[\]<>&~#@$]|:(?=//)|(?<=www)\.|^[-+=](?=.)")
_NUMBERED = re.compile(r"^(\d+)([.)] )")


def markdown(record: Section) -> str:
    return "\n\n".join(_parts(record, depth=1)) + "\n"


def _parts(block: Block, depth: int) -> Iterator[str]:
    match block:
        case Section(title, blocks, badge):
            yield f"{'#' * depth} {_text(title)}{f': {_text(badge)}' if badge else ''}"
            for each in blocks:
                yield from _parts(each, depth + 1)
        case Paragraph(text):
            yield _text(text)
        case FactList(rows):
            yield "\n".join(f"- **{label}:** {_text(value)}" for label, value in rows)
        case Table(headers, rows):
            yield _table(headers, rows)
        case Listing(language, lines):
            fence = _fence("".join(lines), shortest=3)
            yield "\n".join([fence + language, *lines, fence])
        case Timeline(members):
            headers = ("Wave", "Deployment", "State", "Started (UTC)", "Finished", "Returned")
            yield _table(headers, map(_times, members))
        case Figures(checks):
            figures = [(c.name, c.result, c.stable or ABSENT, c.target or ABSENT, c.message) for c in checks]
            yield _table(("Check", "Result", "Old", "New", "Remark"), figures)


def _times(member: Member) -> list[str]:
    times = member.started_at, member.finished_at, member.returned_at
    return [
        str(member.wave),
        CodeSpan(named(member.key)),
        member.state,
        *(moment(t) if t else ABSENT for t in times),
    ]


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    cells = [headers, ["---"] * len(headers), *([_text(c).replace("|", r"\|") for c in row] for row in rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def _text(text: str) -> str:
    parts = [span for span in spans(text) if span]
    # Two spans that touch would join their fences, and so end neither.
    return "".join(
        " " * (at > 0 and isinstance(parts[at - 1], CodeSpan)) + _code(span)
        if isinstance(span, CodeSpan)
        else _NUMBERED.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", span))
        for at, span in enumerate(parts)
    )


def _code(text: str) -> str:
    fence, gap = _fence(text, shortest=1), " " * ("`" in text)
    return f"{fence}{gap}{text}{gap}{fence}"


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
