"""The commands, flags and make targets that the manual shows exist, and it leaves none out."""

import re

import pytest
import typer

from tests.manual.pages import PAGES, ROOT, code_spans, shell_lines
from vllm_fleet.cli.app import app

PROGRAM = typer.main.get_command(app)
SHOWN = [(page.name, line) for page in PAGES for line in (*shell_lines(page), *code_spans(page))]
# At the start of a command, and up to a pipe, a redirection, a comment or vLLM's own arguments.
INVOCATION = re.compile(r"(?:^|[|&;(])\s*(?:\w+=\S+ )*(?:vllm-fleet|kubectl vllm) (.*?)(?= [|&>#;]| -- |$)")
FLAG = re.compile(r"(?<![\w-])--?[a-z][a-z-]*")


def flags_of(command):
    return {"-h", "--help"} | {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}


def unknown_words(invocation):
    name = next((word for word in invocation.split() if word in PROGRAM.commands), None)
    first = invocation.split()[0]
    if first != name and not first.startswith("-") and not first.isupper():
        return [first]
    return [
        flag for flag in FLAG.findall(invocation) if flag not in flags_of(PROGRAM.commands.get(name, PROGRAM))
    ]


@pytest.mark.parametrize(
    ("line", "unknown"),
    [
        ("helm template . | vllm-fleet check -f - --gait  # --why", ["--gait"]),
        ("vllm-fleet check IMAGE -- --dtype half", []),
        ("vllm-fleet crds | kubectl apply --server-side -f -", []),
        ("kubectl vllm stauts chat", ["stauts"]),
        ("vllm-fleet history chat --watch", ["--watch"]),
    ],
)
def test_a_mistake_is_found(line, unknown):
    (invocation,) = INVOCATION.findall(line)
    assert unknown_words(invocation) == unknown


def test_every_command_and_flag_shown_exists():
    found = [(page, each) for page, line in SHOWN for each in INVOCATION.findall(line)]
    # Prose often leaves out the program, as in `check --deep`.
    found += [
        (page.name, span)
        for page in PAGES
        for span in code_spans(page)
        if span.partition(" ")[0] in PROGRAM.commands
    ]
    assert {page for page, _ in found} >= {"README.md", "cli.md"}
    assert [(page, each) for page, each in found if unknown_words(each)] == []


def test_every_flag_is_in_the_manual():
    shown = {flag for _, line in SHOWN for flag in FLAG.findall(line)}
    options = [(name, each) for name, command in PROGRAM.commands.items() for each in command.params]
    flags = [(name, each.opts) for name, each in options if each.opts[0].startswith("-")]
    assert [(name, spellings) for name, spellings in flags if shown.isdisjoint(spellings)] == []


def test_every_make_target_shown_exists():
    targets = set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE))
    shown = {target for _, line in SHOWN for target in re.findall(r"^make ([\w-]+)", line)}
    assert "demo" in shown
    assert shown - targets == set()
