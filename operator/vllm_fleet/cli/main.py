"""The entry point. Whatever goes wrong ends here, as one line and an exit code."""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from io import TextIOWrapper
from pathlib import Path

import typer

from vllm_fleet.cli import terminal
from vllm_fleet.cli.app import app
from vllm_fleet.cli.errors import FAILURE, NEGATIVE_ANSWER, CommandError, NegativeAnswer
from vllm_fleet.clients.kube.errors import KubeError

DEBUG_VARIABLE = "VLLM_FLEET_DEBUG"


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A narrow locale must not end a report.
    program = "kubectl vllm" if Path(sys.argv[0]).stem == "kubectl-vllm" else "vllm-fleet"
    code = run(sys.argv[1:], program)
    _discard_unwritable_output()
    sys.exit(code)


def run(arguments: Sequence[str], program: str = "vllm-fleet") -> int:
    try:
        code = _invoke(arguments, program)
        sys.stdout.flush()
        return code
    except (Exception, KeyboardInterrupt) as error:
        if os.environ.get(DEBUG_VARIABLE):
            raise
        if isinstance(error, BrokenPipeError):
            return FAILURE  # Whoever reads, such as `head`, has all that it wants.
        with suppress(OSError):
            terminal.error(_explain(error, program))
        return FAILURE


def _invoke(arguments: Sequence[str], program: str) -> int:
    # Not app(), which has exit codes of its own for Ctrl-C and closed pipes; one of them is our "no".
    command = typer.main.get_command(app)
    try:
        with command.make_context(program, _as_kubectl_reads(arguments)) as invocation:
            command.invoke(invocation)
    except typer.Exit as stop:
        return stop.exit_code
    except NegativeAnswer as answer:
        terminal.say(str(answer))
        return NEGATIVE_ANSWER
    return 0


def _as_kubectl_reads(arguments: Sequence[str]) -> list[str]:
    """To kubectl, -n=ml names the namespace ml. Typer would keep the equals sign."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    return [*(re.sub("^(-[fno])=(?=.)", r"\1", word) for word in arguments[:end]), *arguments[end:]]


def _explain(error: BaseException, program: str) -> str:
    match error:
        case CommandError() | KubeError():
            return str(error)
        case typer.TyperException():
            invocation = getattr(error, "ctx", None)
            path = invocation.command_path if invocation else program
            return f"{error.format_message()} (see `{path} --help`)"
        case KeyboardInterrupt():
            return "interrupted"
        case OSError():
            return str(error)
        case ExceptionGroup():
            return _explain(error.exceptions[0], program)
    return f"unexpected {type(error).__name__}: {error} (set {DEBUG_VARIABLE}=1 for a traceback to report)"


def _discard_unwritable_output() -> None:
    """Python flushes once more as it exits, and would report the same failure in its own words."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
