"""The report as one page that loads nothing and runs nothing. Whatever is not an element is escaped."""

from collections.abc import Iterator
from datetime import UTC, datetime
from html import escape
from importlib.resources import files
from itertools import groupby

from vllm_fleet.api.checks import Check, Result
from vllm_fleet.api.migration_status import Member, State
from vllm_fleet.cli.output import ABSENT
from vllm_fleet.cli.report.blocks import (
    Badge,
    Block,
    CodeSpan,
    FactList,
    Figures,
    Listing,
    Paragraph,
    Section,
    Table,
    Timeline,
    lapse,
    moment,
    spans,
)
from vllm_fleet.cli.terminal import printable
from vllm_fleet.migration.snapshot import named
from vllm_fleet.rollout.comparisons.outputs import OUTPUTS
from vllm_fleet.util.text import change


class Html(str):
    pass


_HEAD = Html("""<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
""")

_TONES = {
    "good": ("Completed", "Moved", "Pass", "Free", "Cordoned"),
    "bad": ("Blocked", "RolledBack", "Reverted", "Fail", "Error"),
    "busy": ("Progressing", "Moving", "Returning", "Running"),
    "warn": ("Paused", "NeedsPool", "NeedsGPUs", "NeedsChange", "Warn", "Inconclusive", "InUse", "Returned"),
}

_THINNEST = 0.6
_GRID = (0, 25, 50, 75, 100)


def html(record: Section) -> str:
    style = Html(files(__package__).joinpath("page.css").read_text(encoding="utf-8"))
    head = tag("head", _HEAD, tag("title", printable(record.title)), tag("style", style))
    page = tag("html", head, tag("body", _element(record, depth=1)), lang="en")
    # In ASCII, so that it survives whichever encoding the shell gives its output.
    return f"<!doctype html>\n{page}\n".encode("ascii", "xmlcharrefreplace").decode()


def _element(block: Block, depth: int) -> Html:
    match block:
        case Section(title, blocks, badge):
            heading = tag(f"h{depth}", tag("span", printable(title)), text(Badge(badge)) if badge else "")
            name = ("main", "section", "article")[depth - 1]
            return tag(name, heading, *(Html(f"\n{_element(each, depth + 1)}") for each in blocks))
        case Paragraph(words):
            return tag("p", text(words))
        case FactList(rows):
            return tag("dl", *(tag("div", tag("dt", label), tag("dd", text(value))) for label, value in rows))
        case Table():
            return _table(block)
        case Listing(_, lines):
            return tag("pre", "\n".join(lines))
        case Timeline():
            return timeline(block)
        case Figures():
            return figures(block)


def _table(table: Table) -> Html:
    head = tag("thead", tag("tr", *(tag("th", header) for header in table.headers)))
    rows = (tag("tr", *(tag("td", text(cell)) for cell in row)) for row in table.rows)
    return tag("table" if table.headers[0] else "table.sides", head, tag("tbody", *rows))


def tag(name: str, *children: str, **attributes: object) -> Html:
    """`name` may carry classes, as in div.row. An underscore in an attribute's name stands for a dash."""
    name, *classes = name.split(".")
    given = ({"class": " ".join(classes)} if classes else {}) | attributes
    listed = "".join(f' {key.replace("_", "-")}="{escape(str(value))}"' for key, value in given.items())
    content = "".join(child if isinstance(child, Html) else escape(child) for child in children)
    return Html(f"<{name}{listed}>{content}</{name}>")


def text(value: str) -> Html:
    if isinstance(value, Badge):
        return tag(f"span.badge.{tone(value)}", value)
    return Html("".join(tag("code", s) if isinstance(s, CodeSpan) else escape(s) for s in spans(value)))


def tone(word: str) -> str:
    return next((name for name, words in _TONES.items() if word in words), "calm")


def timeline(plot: Timeline) -> Html:
    """Lengths are percentages, so text keeps its size on any screen."""
    rows = []
    for wave, members in groupby(plot.members, key=lambda member: member.wave):
        rows += [tag("div.wave", f"Wave {wave}"), *(_lane(member, plot) for member in members)]
    form = "%H:%M:%S" if (plot.end - plot.start).days < 1 else "%b %d %H:%M"
    ticks = [plot.start + (plot.end - plot.start) * share for share in (0, 0.5, 1)]
    axis = tag("div.axis", *(tag("span", f"{tick.astimezone(UTC):{form}}") for tick in ticks))
    return tag("div.timeline", *rows, tag("div.lane", tag("span.note", "UTC"), axis))


def figures(plot: Figures) -> Html:
    """Passes with nothing to draw, such as no restart on either side, share one line."""
    quiet = [c for c in plot.checks if c.result is Result.PASS and not c.amounts]
    made = [check for check in plot.checks if check.result is not Result.SKIPPED]
    drawn = [_pair(check) for check in made if check not in quiet]
    remarks = [tag("p.remark", text(f"{c.name}: {c.message}")) for c in made if _needs_words(c)]
    remarks += [
        tag("p.remark", text(f"{c.name} was not checked. {c.message}")) for c in plot.checks if c not in made
    ]
    passed = "; ".join(f"{c.name} ({c.stable or ABSENT} → {c.target})" if c.target else c.name for c in quiet)
    also = [tag("p.note", text(f"{'Also passed' if drawn else 'Passed'}: {passed}."))] if quiet else []
    return tag("div", tag("div.figures", *drawn), *remarks, *also)


def _needs_words(check: Check) -> bool:
    return bool(check.message) and check.result is not Result.PASS


def _lane(member: Member, plot: Timeline) -> Html:
    grid = [tag("line", x1=f"{x}%", x2=f"{x}%", y1=0, y2="100%") for x in _GRID]
    end = member.finished_at or member.returned_at or plot.end
    took = lapse(member.started_at, end) if member.started_at else ""
    label = f"{member.state}, {took}" if took else member.state
    chart = tag("svg", *grid, *_marks(member, end, plot), role="img", aria_label=label)
    outcome = tag("span.outcome", text(Badge(member.state)), tag("span.note", took))
    return tag("div.lane", tag("span.who", printable(named(member.key))), chart, outcome)


def _marks(member: Member, end: datetime, plot: Timeline) -> Iterator[Html]:
    def position(time: datetime) -> float:
        return 100 * (time - plot.start).total_seconds() / ((plot.end - plot.start).total_seconds() or 1)

    if member.started_at:
        left = min(position(member.started_at), 100 - _THINNEST)
        width = max(position(end) - left, _THINNEST)
        hint = tag("title", f"{moment(member.started_at)} to {moment(end)}")
        style = tone(State.ROLLED_BACK if member.failure else member.state)
        yield tag(f"rect.{style}", hint, x=f"{left:.2f}%", width=f"{width:.2f}%", y=6, height=16, rx=4)
    if member.returned_at:
        hint = tag("title", f"Returned at {moment(member.returned_at)}")
        yield tag("circle.warn", hint, cx=f"{position(member.returned_at):.2f}%", cy=14, r=6)


def _bar(side: str, label: str, figure: str | None, share: float | None) -> Html:
    width = 0 if share is None else max(100 * share, _THINNEST)
    value = tag("div.value", tag("span.note", label), tag("span", printable(figure or ABSENT)))
    bar = tag(f"rect.{side}", width=f"{width:.1f}%", height=7, rx=3)
    return tag("div", value, tag("svg", bar, aria_hidden="true"))


def _pair(check: Check) -> Html:
    old, new = check.amounts or (0, 0)
    if check.result is not Result.PASS:
        verdict = text(Badge(check.result))
    else:
        verdict = tag("span.note", change(new / old) if old else "")
    shares = [amount / max(old, new) if max(old, new) > 0 else None for amount in (old, new)]
    # That check's figures are distances: the old build from itself, and the new one from the old.
    labels = ("old to old", "old to new") if check.name == OUTPUTS else ("old", "new")
    bars = map(_bar, ("old", "new"), labels, (check.stable, check.target), shares)
    return tag("figure", tag("figcaption", tag("span", printable(check.name)), verdict), *bars)
