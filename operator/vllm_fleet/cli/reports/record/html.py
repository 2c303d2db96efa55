"""The record as one page that loads nothing and runs nothing."""

from importlib.resources import files

from vllm_fleet.cli.reports.record import plots
from vllm_fleet.cli.reports.record.blocks import (
    Badge,
    Block,
    FactList,
    Figures,
    Listing,
    Paragraph,
    Section,
    Table,
    Timeline,
)
from vllm_fleet.cli.reports.record.markup import Html, tag, text
from vllm_fleet.cli.terminal import printable

_HEAD = Html("""<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
""")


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
            return plots.timeline(block)
        case Figures():
            return plots.figures(block)


def _table(table: Table) -> Html:
    head = tag("thead", tag("tr", *(tag("th", header) for header in table.headers)))
    rows = (tag("tr", *(tag("td", text(cell)) for cell in row)) for row in table.rows)
    return tag("table" if table.headers[0] else "table.sides", head, tag("tbody", *rows))
