"""HTML that is safe by construction: whatever is not an element is escaped."""

from html import escape

from vllm_fleet.cli.reports.record.blocks import Badge, CodeSpan, spans

_TONES = {
    "good": ("Completed", "Moved", "Pass", "Free", "Cordoned"),
    "bad": ("Blocked", "RolledBack", "Reverted", "Fail", "Error"),
    "busy": ("Progressing", "Moving", "Returning", "Running"),
    "warn": ("Paused", "NeedsPool", "NeedsGPUs", "NeedsChange", "Warn", "Inconclusive", "InUse", "Returned"),
}


class Html(str):
    pass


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
