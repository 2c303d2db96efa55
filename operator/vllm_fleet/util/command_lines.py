"""Finds the values in a command line or a script that are not known to be settings."""

import re
from collections.abc import Iterator, Sequence

from vllm_fleet.util.secret_patterns import INTERPRETER, PLAIN_PROGRAM, Span, is_setting

_FLAG = re.compile(r"(--?[A-Za-z][-\w.]*+)(?:=|$)")
_VARIABLE = re.compile(r"([A-Z][A-Z0-9_]*+)=")
# A word of a shell, or with the group, the end of a command.
_TOKEN = re.compile(r"""\\\n|(?:"(?:\\.|[^"\\])*+"?|'[^']*+'?|\\.|[^\s;&|()<>`"'\\])++|([\n;&|()<>`])""")


def values_in_doubt(words: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Of one command's flags and variables: the index of each such word, and where the value begins in it."""
    program = words[0].rpartition("/")[2] if words else ""
    if PLAIN_PROGRAM.fullmatch(program):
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
    commands: list[list[re.Match[str]]] = [[]]
    for token in _TOKEN.finditer(script):
        if token[1]:
            commands.append([])
        elif token[0] != "\\\n":
            commands[-1].append(token)
    for words in commands:
        for index, start in values_in_doubt([word[0] for word in words]):
            yield words[index].start() + start, words[index].end()
        for word in words:
            if depth and word[0][0] in "\"'" and " " in word[0]:
                inner, at = doubts_in_script(word[0][1:-1], depth - 1), word.start() + 1
                yield from ((at + start, at + end) for start, end in inner)
