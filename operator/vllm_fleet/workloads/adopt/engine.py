"""Sorts vLLM's arguments into the fields of a spec."""

import re
from dataclasses import dataclass, field

from pydantic import ValidationError

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.names import PORT
from vllm_fleet.api.pod import Engine, ModelSource
from vllm_fleet.compat.models.arguments import ALL_ADDRESSES, FIELDS, GUARDED, TENSOR_PARALLEL, read_flags
from vllm_fleet.workloads.adopt.notes import NotAdoptable, Notes
from vllm_fleet.workloads.adopt.secrets import Secrets
from vllm_fleet.workloads.adopt.variables import UNKNOWN, Variables

# By flag: the field that refers to the Secret, and the variable that it becomes.
SECRET_FIELDS = {
    "--hf-token": ("model", "tokenSecretRef", "HF_TOKEN"),
    "--api-key": ("engine", "apiKeySecretRef", "VLLM_API_KEY"),
}
_LOOPBACK = re.compile(r"localhost|127\.[0-9.]+|::1", re.IGNORECASE)
_ONE_VALUE = {*FIELDS, "--host", "--port", "--model"} - {"--served-model-name"}


@dataclass
class _Option:
    flag: str
    values: list[str]
    words: list[str]
    """As they were written."""


@dataclass
class EngineFields:
    sections: dict[str, Manifest] = field(default_factory=lambda: {"model": {}, "engine": {}})
    port: int = PORT
    """Where the old pods listen."""
    is_closed: bool = False
    """Whether they listen on loopback alone."""


def engine_fields(
    arguments: list[str], gpus: int, variables: Variables, secrets: Secrets, notes: Notes
) -> EngineFields:
    positional, options = _parse(arguments)
    result, extra = EngineFields(), []
    last = {option.flag: option for option in options}
    models = [*positional, *(last["--model"].values if "--model" in last else ())]
    if len(set(_known("an argument", models))) != 1:
        raise NotAdoptable("its arguments do not name one model. Put it first, or after --model")
    result.sections["model"]["name"] = models[0]
    for option in options:
        if option.flag == "--model":
            continue
        if option.flag in GUARDED and option is not last[option.flag]:
            notes.changes.append(f"{option.flag} is given more than once. As in vLLM, the last counts.")
        elif option.flag in SECRET_FIELDS:
            _add_secret(result, option, variables, secrets, notes)
        elif option.flag == "--host" and option.values != ["::"]:
            result.is_closed = bool(_LOOPBACK.fullmatch("".join(option.values)))
            if not (result.is_closed or set(option.values) <= set(ALL_ADDRESSES)):
                notes.warnings.append("--host is left out: the new pods listen on all of their addresses.")
        elif option.flag == "--port":
            result.port = _port(option)
        elif not _add_field(result, option):
            extra += _known(option.flag, option.words)
    if gpus > 1 and TENSOR_PARALLEL not in last:  # Or the operator would spread the model over all GPUs.
        result.sections["engine"]["tensorParallelSize"] = 1
    result.sections["engine"]["extraArgs"] = extra
    return result


def _parse(arguments: list[str]) -> tuple[list[str], list[_Option]]:
    positional: list[str] = []
    options: list[_Option] = []
    for word in arguments:
        if re.match(r"--[-\w.]+\s", word):
            raise NotAdoptable(f"{word.split()[0]} and its value are one argument, which vLLM refuses")
        if flags := list(read_flags([word])):
            [(flag, value)] = flags
            options.append(_Option(flag, [] if value is None else [value], [word]))
        elif not options or (options[-1].values and options[-1].flag in _ONE_VALUE):
            positional.append(word)
        else:
            options[-1].values.append(word)
            options[-1].words.append(word)
    return positional, options


def _known(what: str, words: list[str]) -> list[str]:
    for word in words:
        if match := UNKNOWN.search(word):
            raise NotAdoptable(
                f"{what.partition(chr(0))[0]} depends on {match[1]}, whose value is secret or not in the"
                " manifests, and a VLLMDeployment's arguments are literal. Write the value in, and use -f"
            )
    return words


def _port(option: _Option) -> int:
    text = "".join(_known(option.flag, option.values))
    if not re.fullmatch("[0-9]{1,5}", text):
        raise NotAdoptable("its --port is not a number")
    return int(text)


def _add_field(result: EngineFields, option: _Option) -> bool:
    """False for a value that only extraArgs can hold, such as `--max-model-len 32k`."""
    if option.flag not in FIELDS or len(option.values) != 1:
        return False
    section, key = FIELDS[option.flag].split(".")
    shape = ModelSource if section == "model" else Engine
    try:
        parsed = shape.model_validate({"name": "any", key: _known(option.flag, option.values)[0]})
    except ValidationError:
        return False
    result.sections[section][key] = parsed.manifest()[key]
    return True


def _add_secret(
    result: EngineFields, option: _Option, variables: Variables, secrets: Secrets, notes: Notes
) -> None:
    section, key, variable = SECRET_FIELDS[option.flag]
    if len(option.values) > 1:
        raise NotAdoptable(f"{option.flag} has several values, and a VLLMDeployment takes one")
    if not any(option.values):
        notes.changes.append(f"{option.flag} has no value, and is left out.")
        return
    source = UNKNOWN.fullmatch(option.values[0])
    reference = variables.secret_of(source[1]) if source else None
    result.sections[section][key] = reference or secrets.move(option.flag, variable, option.values[0])
