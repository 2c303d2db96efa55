"""Writes the table of crashes in docs/guides/troubleshooting.md from the causes that `diagnose` knows."""

from collections.abc import Iterator

from hack.pages import DOCS, with_table
from vllm_fleet.diagnosis.catalog import catalog

PAGE = DOCS / "guides" / "troubleshooting.md"

_PHRASES_SHOWN = 4


def current_page() -> str:
    return with_table(PAGE, "hack.crashes", _lines())


def _lines() -> Iterator[str]:
    yield "| Code | The log or the Event says | Cause and fix |"
    yield "|---|---|---|"
    for code, cause in sorted(catalog().by_code.items()):
        phrases = (f"`{phrase.replace('*', ' … ').strip()}`" for phrase in cause.phrases[:_PHRASES_SHOWN])
        yield f"| `{code}` | {'<br>'.join(phrases)} | {cause.summary} {cause.fix} |"


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
