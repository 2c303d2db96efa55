"""Text on its way to a person. Much of it comes from images, labels and files, so none of it is trusted."""

import sys


def printable(text: object) -> str:
    """One line, with control and other invisible characters spelled out as escapes."""
    return escaped(" ".join(str(text).split()))


def escaped(line: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)


def say(message: str) -> None:
    print(printable(message), flush=True)


def note(message: str) -> None:
    print(f"note: {printable(message)}", file=sys.stderr)


def warn(message: str) -> None:
    print(f"warning: {printable(message)}", file=sys.stderr)


def error(message: str) -> None:
    print(f"error: {printable(message)}", file=sys.stderr)
