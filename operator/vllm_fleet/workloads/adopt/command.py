"""Follows a container's command to the arguments that vLLM gets."""

import re
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from vllm_fleet.api.base import Manifest
from vllm_fleet.manifests.launch import arguments_in
from vllm_fleet.manifests.pod import literal
from vllm_fleet.workloads.adopt.notes import NotAdoptable, Notes
from vllm_fleet.workloads.adopt.shell import ASSIGNMENT, commands
from vllm_fleet.workloads.adopt.variables import UNKNOWN, Variables

_SHELLS = ("sh", "bash", "dash", "ash", "zsh")
_LAUNCHERS = re.compile(r"exec|env|vllm|python[0-9.]*")


@dataclass
class Start:
    arguments: list[str]
    """What follows `vllm serve`. A value that is not known matches UNKNOWN."""
    env: list[Manifest] = field(default_factory=list)
    """What a script adds."""
    directory: str | None = None


def start_of(container: Manifest, variables: Variables, notes: Notes) -> Start:
    words = [variables.expand(str(word)) for part in ("command", "args") for word in container.get(part, ())]
    if script := _script_in(words):
        return _Script(variables, notes).run(script)
    if arguments_in(words) is not None:
        return _Script(variables, notes).launch(words)
    if container.get("command"):
        raise NotAdoptable("its command is neither `vllm serve` nor vLLM's api_server module")
    if "vllm-openai" not in container["image"]:
        if "vllm" not in container["image"] and not any(word.startswith("--model") for word in words):
            raise NotAdoptable("it has no command, and neither its image nor its arguments look like vLLM's")
        notes.warnings.append("The image's entrypoint is taken for vLLM's. The new pods run `vllm serve`.")
    return Start(words)


def _script_in(words: list[str]) -> str | None:
    shell = next((at for at, word in enumerate(words) if PurePosixPath(word).name in _SHELLS), len(words))
    for at in range(shell + 1, len(words) - 1):
        if re.fullmatch("-[a-z]*c[a-z]*", words[at]):
            return next((word for word in words[at + 1 :] if word != "--"), None)
    return None


class _Script:
    def __init__(self, variables: Variables, notes: Notes) -> None:
        self._variables = variables
        self._notes = notes
        self._assigned: dict[str, str] = {}
        self._exported = set(variables.values)
        self._directory: str | None = None

    def run(self, script: str) -> Start:
        start = None
        for words in commands(script, self._variables, self._notes):
            if arguments_in(words) is not None and words[0] != "echo":
                if start:
                    raise NotAdoptable("its script starts vLLM more than once")
                start = self.launch(words)
            elif start or not self._follow(words):
                program = next((word for word in words if not ASSIGNMENT.fullmatch(word)), "=")
                self._left_out(f"The script's command `{program.partition(' ')[0]}`")
        if start is None:
            raise NotAdoptable("its script runs neither `vllm serve` nor vLLM's api_server module")
        return start

    def launch(self, words: list[str]) -> Start:
        arguments = arguments_in(words) or []
        before = words[: len(words) - len(arguments) - 1]
        self._assign([word for word in before if ASSIGNMENT.fullmatch(word)], export=True)
        for word in before:
            is_plain = word.startswith("-") or _LAUNCHERS.fullmatch(PurePosixPath(word).name)
            if not (is_plain or ASSIGNMENT.fullmatch(word)):
                self._left_out(f"The wrapper `{word}`")
                break
        if before and before[-1].startswith("/"):
            self._notes.changes.append(f"The new pods run the vllm on the image's PATH, not {before[-1]}.")
        env = [self._variable(name) for name in self._assigned if name in self._exported]
        return Start(arguments, [variable for variable in env if variable], self._directory)

    def _follow(self, words: list[str]) -> bool:
        """Returns whether the command's effect is carried over."""
        if words[0] == "export":
            self._assign(words[1:], export=True)
        elif all(map(ASSIGNMENT.fullmatch, words)):
            self._assign(words, export=False)
        elif words[0] == "cd" and len(words) == 2 and re.fullmatch("/[^\0]*", words[1]):
            self._directory = words[1]
        else:
            return words[0] == "set"
        return True

    def _assign(self, words: list[str], *, export: bool) -> None:
        for name, equals, value in (word.partition("=") for word in words):
            if equals and value != self._variables.values.get(name):
                self._assigned[name] = value
                self._variables.set(name, value)
            if export:
                self._exported.add(name)

    def _variable(self, name: str) -> Manifest | None:
        value = self._assigned[name]
        if not UNKNOWN.search(value):
            return {"name": name, "value": literal(value)}
        if (whole := UNKNOWN.fullmatch(value)) and (secret := self._variables.secret_of(whole[1])):
            return {"name": name, "valueFrom": {"secretKeyRef": secret}}
        if name == "VLLM_API_KEY":
            raise NotAdoptable("its script computes VLLM_API_KEY. Take that from a Secret")
        self._notes.warnings.append(f"The script computes {name}, which is left out. Set it in spec.env.")
        return None

    def _left_out(self, what: str) -> None:
        what = UNKNOWN.sub(r"$\1", what)
        self._notes.warnings.append(
            f"{what} is left out: the new pods run vLLM alone. If it is needed, build it"
            " into the image or an init container."
        )
