"""The README and docs/, parsed as GitHub parses them."""

import re
from collections import Counter
from functools import cache
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
README = ROOT / "README.md"
PAGES = [README, ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


@cache
def blocks(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def tokens(page):
    return [token for block in blocks(page) for token in (block, *(block.children or ()))]


def links(page):
    for token in tokens(page):
        if token.type in ("html_block", "html_inline"):
            yield from re.findall(r'(?:src|href)="([^"]+)"', token.content)
        elif target := token.attrs.get("href") or token.attrs.get("src"):
            yield target


def anchors(page):
    titles = (
        "".join(child.content for child in inline.children)
        for opening, inline in pairwise(blocks(page))
        if opening.type == "heading_open"
    )
    slugs = Counter(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)
    return {f"{slug}-{n}" if n else slug for slug, count in slugs.items() for n in range(count)}


def code_spans(page):
    return [token.content for token in tokens(page) if token.type == "code_inline"]


def shell_lines(page):
    """Of a console block, only the lines after a prompt."""
    for block in blocks(page):
        lines = block.content.replace("\\\n", " ").splitlines() if block.type == "fence" else ()
        if block.info == "sh":
            yield from lines
        elif block.info == "console":
            yield from (line[2:] for line in lines if line.startswith("$ "))
