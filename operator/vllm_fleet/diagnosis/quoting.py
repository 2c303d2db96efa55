"""Makes a line of a log fit to show: short, bare and without secrets."""

import re

from vllm_fleet.util.redaction import redact

LONGEST_QUOTE = 400
# What kubectl, container runtimes, Compose, Ray, torchrun and vLLM's logger put before the message.
_PREFIX = re.compile(
    r"""(?:\s*(?:
        \[?\d{4}-\d\d-\d\d[T\ ][\d:.,]+(?:Z|[-+]\d\d:?\d\d)?\]?(?:\ std(?:out|err)\ [FP])?
      | \[pod/[^\]]+\] | \[rank\d+\]: | [-\w.]+\ +\| | \([\w\ =]{1,40}\ pid=[^)]+\)
      | (?:ERROR|WARNING|INFO|CRITICAL)(?::|\ [-\d]+\ [\d:.]+\ \[?[^\s\]]+\])
    ))*""",
    re.VERBOSE,
)


def quote(line: str, phrase: str = "") -> str:
    """Of a long line, the part around the phrase. Redacted first, since a cut could disguise a token."""
    prefix = _PREFIX.match(line[:LONGEST_QUOTE])
    text = " ".join(redact(line[prefix.end() if prefix else 0 :]).split())
    position = text.lower().find(phrase.partition("*")[0])
    start = position - LONGEST_QUOTE // 4 if position > LONGEST_QUOTE * 3 // 4 else 0
    part = "".join(filter(str.isprintable, text[start : start + LONGEST_QUOTE]))
    return f"{'...' if start else ''}{part}{'...' if len(text) > start + LONGEST_QUOTE else ''}"
