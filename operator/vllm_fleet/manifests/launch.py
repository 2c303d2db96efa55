"""Reads from a container how it starts vLLM."""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress

from vllm_fleet.api.base import Manifest
from vllm_fleet.compat.models.settings import Settings
from vllm_fleet.compat.models.source import ModelRequest

_SERVER_MODULE = "vllm.entrypoints.openai.api_server"


def launch_of(container: Manifest) -> ModelRequest | None:
    """None if it runs something else, or runs vLLM in a way that we cannot follow."""
    arguments = _server_arguments(container)
    return None if arguments is None else launch_with(arguments, container)


def launch_with(arguments: Sequence[str], container: Manifest) -> ModelRequest:
    """`arguments` are what follows `vllm serve`."""
    settings = Settings.read(arguments, container.get("env") or ())
    positional = arguments[0] if arguments and not arguments[0].startswith("-") else ""
    return ModelRequest.of(settings.value("--model") or positional, settings, container)


def _server_arguments(container: Manifest) -> list[str] | None:
    command = [str(word) for word in container.get("command") or ()]
    words = [*command, *map(str, container.get("args") or ())]
    if not command:
        return words if "vllm-openai" in str(container.get("image")) else None
    if command[0].endswith("sh") and len(words) == 3:
        with suppress(ValueError):
            words = _last_command(words[2])
    return arguments_in(words)


def arguments_in(words: Sequence[str]) -> list[str] | None:
    """What a command line passes to vLLM's server. None if it starts something else."""
    for index, word in enumerate(words):
        if word == _SERVER_MODULE or (word == "serve" and index and words[index - 1].endswith("vllm")):
            return list(words[index + 1 :])
    return None


def _last_command(script: str) -> list[str]:
    return shlex.split(re.split(r"[;&|\n]", script.replace("\\\n", " ").strip())[-1], comments=True)
