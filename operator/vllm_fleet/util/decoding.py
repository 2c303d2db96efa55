"""What a text says once its escapes and encodings are undone, so that the redactor can search that too."""

import base64
import html
import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from vllm_fleet.util.secret_patterns import Span

_ESCAPE = re.compile(
    r"(?P<space>(?:\\[nrt]|%0[9AaDd]|%20| )+)|(?P<bytes>(?:(?:%|\\x)[0-9A-Fa-f]{2})+)"
    r"|(?P<units>(?:\\u[0-9A-Fa-f]{4})+)|\\U(?P<point>000[0-9A-Fa-f]{5})|\\(?P<itself>\W)|&#?\w{2,8};"
)
_NESTING = 3


def _base64(run: str) -> bytes:
    return base64.urlsafe_b64decode(run + ("A==" if len(run) % 4 == 1 else "=="))


def _base32(run: str) -> bytes:
    return base64.b32decode(run + "A" * (-len(run) % 8))


# The shape of a run, how to decode it, and at how many places in it the encoding may begin.
_ENCODINGS: tuple[tuple[str, Callable[[str], bytes], int], ...] = (
    (r"(?:0x)?([0-9A-Fa-f]{8,})", lambda run: bytes.fromhex(run[: len(run) // 2 * 2]), 2),
    (
        r"\b((?:[0-9A-Fa-f]{2}[-: ]){3,}[0-9A-Fa-f]{2})\b",
        lambda run: bytes.fromhex(re.sub("[-:]", "", run)),
        1,
    ),
    (r"\b((?:\d{1,3},? ?\b){3,}\d{1,3})\b", lambda run: bytes(map(int, re.findall(r"\d+", run))), 1),
    (r"([-_+/A-Za-z0-9]{6,})=*", _base64, 4),
    (r"([A-Z2-7]{8,})=*", _base32, 8),
)


def decoded_runs(text: str) -> Iterator[tuple[Span, str]]:
    """Each run that could be an encoding, with what it would then say. Most of that is noise."""
    for shape, decode, alignments in _ENCODINGS:
        for match in re.finditer(shape, text):
            for start in range(alignments):
                with suppress(ValueError):
                    yield match.span(), " ".join(decode(match[1][start:]).decode(errors="replace").split())


def unescaped(text: str) -> Iterator[tuple[str, list[Span]]]:
    """The text, and then with each further layer of escapes undone. The spans place each character in it."""
    places = [(at, at + 1) for at in range(len(text))]
    for _ in range(_NESTING + 1):
        yield text, places
        if "+" in text:  # A form's space.
            yield text.replace("+", " "), places
        parts: list[str] = []
        inner: list[Span] = []
        done = 0
        for match in _ESCAPE.finditer(text):
            start, end = match.span()
            meaning = _meaning(match)
            parts += [text[done:start], meaning]
            inner += places[done:start] + [(places[start][0], places[end - 1][1])] * len(meaning)
            done = end
        if (plainer := "".join(parts) + text[done:]) == text:
            return
        text, places = plainer, inner + places[done:]


def _meaning(escape: re.Match[str]) -> str:
    if escape["space"]:
        return " "
    if escape["bytes"]:
        content = bytes.fromhex(re.sub(r"%|\\x", "", escape[0]))
        with suppress(UnicodeDecodeError):
            return content.decode()
        return content.decode("latin-1")
    if escape["units"]:
        return bytes.fromhex(escape[0].replace("\\u", "")).decode("utf-16-be", errors="replace")
    return chr(int(escape["point"], 16)) if escape["point"] else escape["itself"] or html.unescape(escape[0])
