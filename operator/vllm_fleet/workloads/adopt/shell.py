"""Splits an `sh -c` script into commands and words. shlex would forget which dollar signs were quoted."""

import re
from collections.abc import Iterator

from vllm_fleet.workloads.adopt.notes import NotAdoptable, Notes
from vllm_fleet.workloads.adopt.variables import Variables, unknown

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)

_EXPANSION = r"\$\{[^}]*\}|\$\w+|\$[@*#?]|\$\(+[^)]*\)+|`[^`]*`"
_PIECE = rf"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|{_EXPANSION}|[^\s'"\\;&|<>()]"""
_TOKEN = re.compile(
    rf"(?P<gap>[ \t\r]+|\\\n|#[^\n]*)|(?P<compound><<|[()])|(?P<redirect>[0-9&]?[<>]+&?[ \t]*(?:{_PIECE})+)"
    rf"|(?P<end>[;&|\n]+)|(?P<word>(?>{_PIECE})+)|(?P<broken>.)",
    re.DOTALL,
)
_IN_DOUBLE_QUOTES = re.compile(rf'\\\n|\\([$`"\\])|({_EXPANSION})')
_PARAMETER = re.compile(r"\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)(?:(:?-)([^$`]*))?\}")
_COMPOUND = ("if", "for", "while", "until", "case", "{", "function", "test", "[", "[[")
_HOME = re.compile(r"^([A-Za-z_]\w*=)?~(?=/|$)")


def commands(script: str, variables: Variables, notes: Notes) -> Iterator[list[str]]:
    """Lazy, so that what the caller assigns after one command holds for the next."""
    words: list[str] = []
    for token in _TOKEN.finditer(script + "\n"):
        if token["broken"]:
            raise NotAdoptable("its script has a quote that is not closed")
        if token["compound"] or (not words and token["word"] in _COMPOUND):
            raise NotAdoptable(
                f"its script uses `{token[0]}`, so only running it would tell vLLM's arguments."
                " Save it to a file with the plain `vllm serve` command, and use -f"
            )
        if token["word"]:
            words += _fields(token["word"], variables)
        elif token["redirect"]:
            notes.changes.append("A redirection in the script is left out: vLLM writes to the pod's log.")
        elif token["end"] and words:
            yield words
            words = []


def _fields(word: str, variables: Variables) -> list[str]:
    """Spaces in an unquoted variable part words, except in an assignment."""
    fields: list[str | None] = [None]
    is_assignment = ASSIGNMENT.fullmatch(word)
    for piece in re.findall(_PIECE, _HOME.sub(r'\1"$HOME"', word), re.DOTALL):
        if piece == "*" and not is_assignment and word.startswith(("/", "./", "~/", "$")):
            fields[-1] = (fields[-1] or "") + unknown("the files that match a *")
        elif re.fullmatch(_EXPANSION, piece) and not is_assignment:
            first, *others = re.split(r"[ \t\n]+", _expansion(piece, variables))
            fields[-1] = (fields[-1] or "") + first if first else fields[-1]
            fields += (other or None for other in others)
        elif piece != "\\\n":
            fields[-1] = (fields[-1] or "") + _text(piece, variables)
    return [field for field in fields if field is not None]


def _text(piece: str, variables: Variables) -> str:
    if piece[0] == '"':
        return _IN_DOUBLE_QUOTES.sub(
            lambda m: _expansion(m[2], variables) if m[2] else m[1] or "", piece[1:-1]
        )
    if piece[0] == "'":
        return piece[1:-1]
    if piece[0] == "\\":
        return piece[1:]
    return _expansion(piece, variables) if len(piece) > 1 else piece


def _expansion(text: str, variables: Variables) -> str:
    parameter = _PARAMETER.fullmatch(text)
    if parameter is None:
        return unknown("$(...)" if text.startswith(("$(", "`")) else "${...}")
    name, operator, default = parameter[1] or parameter[2], parameter[3], parameter[4]
    value = variables.get(name)
    if operator and (value is None or (operator == ":-" and not value)):
        return default.strip("\"'")
    return unknown(name) if value is None else value  # The image may set it.
