"""Finds the values in a command line or a script that are not known to be settings."""

import re
from collections.abc import Iterable, Iterator, Sequence

from vllm_fleet.util.secret_patterns import (
    INTERPRETER,
    PLAIN_PROGRAM,
    WRAPPER,
    Span,
    is_plain_operand,
    is_setting,
)

_FLAG = re.compile(r"(--?[A-Za-z][-\w.]*+)(?:=|$)")
_VARIABLE = re.compile(r"([A-Z][A-Z0-9_]*+)=")
# A word of a shell, or with the group, the end of a command.
_TOKEN = re.compile(
    r"""\\\n|(?:"(?:\\.|[^"\\])*+"?|'[^']*+'?|\\.|\$\([A-Z0-9_]++\)|[^\s;&|()<>`"'\\])++|(>&|[\n;&|()<>`])"""
)
# A comment, or the body of a here-document.
_PROSE = re.compile(
    r"""(?<!\S)#(?!!) *+([^\n]*+)|(?<!<)<<-? *+["']?(\w++)["']?([^\n]*+)\n?(.*?)(?:\n[ \t]*+\2\b|\Z)""",
    re.DOTALL,
)
_STRING = re.compile(r""""(?:\\.|[^"\\])*+"?|'(?:\\.|[^'\\])*+'?""")
_REFERENCE = re.compile(r"\$(?:[\w@*?!#]+|\{[^{}]*+\}|\(\w++\))")
_ASSIGNMENT = re.compile(r"(\w++)=")


def values_in_doubt(words: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Of one command's flags and variables: the index of each such word, and where the value begins in it."""
    program = words[0].rpartition("/")[2] if words else ""
    if _is_plain(program, words):
        return
    # An interpreter's first operand is a script, a module or a file. In `args`, only its -c is left to see.
    name, awaits_code = "", program in ("-c", "-ec", "-lc")
    for index, word in enumerate(words):
        named = _FLAG.match(word) or (None if name else _VARIABLE.match(word))
        name, start = (named[1], named.end()) if named else (name, 0)
        if named and not named[0].endswith("="):
            continue
        value, is_code = word[start:].strip("\"'"), awaits_code and not named
        awaits_code = word == "pipefail" or INTERPRETER.fullmatch(word.rpartition("/")[2]) is not None
        is_in_doubt = name and not (is_code or value.startswith(("$", "{{")) or is_setting(name, value))
        if is_in_doubt:
            yield index, start
        if named or not is_in_doubt:  # Otherwise the flag may take several values.
            name = ""


def doubts_in_script(script: str, depth: int = 2) -> Iterator[Span]:
    """Also in the scripts that it quotes."""
    for _, words in _commands(script):
        for index, start in values_in_doubt([word[0] for word in words]):
            yield words[index].start() + start, words[index].end()
        for word in words:
            if depth and word[0][0] in "\"'" and " " in word[0]:
                inner, at = doubts_in_script(word[0][1:-1], depth - 1), word.start() + 1
                yield from ((at + start, at + end) for start, end in inner)


def operands_in_doubt(words: Sequence[str], depth: int = 4) -> Iterator[tuple[int, Span]]:
    """What follows no flag, also in the code that the command runs. An empty first word is any program."""
    program, interpreter, awaits_code, follows_flag = None, "", False, False
    for index, word in enumerate(words):
        name, named = word.rpartition("/")[2], _ASSIGNMENT.match(word)
        start = named.end() if named else 0
        spans: Iterable[Span] = ()
        if word.startswith("-") and not awaits_code:
            awaits_code = bool(interpreter and re.fullmatch("-[a-z]*c", word))
        elif word == "--":
            continue
        elif depth and (awaits_code or word.startswith('"$(', start)):
            spans = _in_code(word, 0 if awaits_code else start, interpreter * awaits_code, depth - 1)
            awaits_code = False
        elif named:
            is_known = is_setting(named[1], word[start:].strip("\"'")) or _is_known(word[start:])
            spans = () if is_known or follows_flag else [(start, len(word))]
        elif program is None and " " not in word:
            program = None if WRAPPER.fullmatch(name) else name
            if _is_plain(name, words):
                return
        elif not (follows_flag or _is_known(word) or (program, index) == ("for", 1)):
            spans = [(0, len(word))]
        yield from ((index, span) for span in spans)
        interpreter = name if INTERPRETER.fullmatch(name) else interpreter
        follows_flag = bool(_FLAG.fullmatch(word)) and not word.endswith("=")


def _in_code(word: str, start: int, interpreter: str, depth: int) -> Iterator[Span]:
    is_quoted = re.fullmatch(r"""(?s)"(?:\\.|[^"\\])*+"|'[^']*+'""", word[start:]) is not None
    start += is_quoted
    code = word[start : len(word) - is_quoted]
    if interpreter.startswith("python"):
        strings = (each for each in _STRING.finditer(code) if not _is_known(each[0]))
        yield from ((start + each.start() + 1, start + each.end() - 1) for each in strings)
        return
    for prose in _PROSE.finditer(code):
        yield from ((start + prose.start(n), start + prose.end(n)) for n in (1, 4) if prose[n])
    # Blanked, since a quote in them opens nothing.
    for opener, words in _commands(_PROSE.sub(_blanked, code)):
        # A command goes on after a redirection or a substitution.
        before = [""] * (opener in ("<", ">", ">&", ")"))
        for index, (begin, end) in operands_in_doubt([*before, *(each[0] for each in words)], depth):
            at = start + words[index - len(before)].start()
            yield at + begin, at + end


def _blanked(prose: re.Match[str]) -> str:
    """All but the rest of the command that a here-document feeds."""
    kept = " " * (prose.start(3) - prose.start()) + prose[3] if prose[3] else ""
    return kept.ljust(len(prose[0]), "\n")


def _commands(script: str) -> list[tuple[str, list[re.Match[str]]]]:
    """Each with the sign before it."""
    commands: list[tuple[str, list[re.Match[str]]]] = [("", [])]
    for token in _TOKEN.finditer(script):
        if token[1]:
            commands.append((token[1], []))
        elif token[0] != "\\\n":
            commands[-1][1].append(token)
    return commands


def _is_plain(program: str, words: Sequence[str]) -> bool:
    return PLAIN_PROGRAM.fullmatch(program) is not None and "config" not in words


def _is_known(word: str) -> bool:
    bare = re.sub("[\"']", "", word)
    return is_plain_operand(_REFERENCE.sub("/", bare)) or is_plain_operand(_REFERENCE.sub("", bare))
