"""vLLM's command line: from the spec's fields, and from extraArgs as vLLM itself would read them."""

import math
import re
from collections.abc import Iterator, Sequence

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Refusal
from vllm_fleet.api.names import PORT
from vllm_fleet.api.pod import PodInputs

TENSOR_PARALLEL = "--tensor-parallel-size"
_TOKENIZER_REVISION = "--tokenizer-revision"
_OTHER_PARALLEL = ("--pipeline-parallel-size", "--data-parallel-size", "--prefill-context-parallel-size")
_SHORT = {
    "-tp": TENSOR_PARALLEL,
    "-pp": _OTHER_PARALLEL[0],
    "-dp": _OTHER_PARALLEL[1],
    "-pcp": _OTHER_PARALLEL[2],
    "-q": "--quantization",
    "-n": "--nnodes",
    "-r": "--node-rank",
}

FIELDS = {
    "--served-model-name": "model.servedName",
    "--revision": "model.revision",
    TENSOR_PARALLEL: "engine.tensorParallelSize",
    "--dtype": "engine.dtype",
    "--quantization": "engine.quantization",
    "--kv-cache-dtype": "engine.kvCacheDtype",
    "--max-model-len": "engine.maxModelLen",
    "--gpu-memory-utilization": "engine.gpuMemoryUtilization",
}
_FIXED_LISTENER = f"Pods serve plain HTTP on port {PORT}; for another port set spec.traffic.service.port."
_ONE_POD = "A replica is one pod: multi-node replicas are unsupported."
_RESERVED = {
    "--model": "Name the model in spec.model.name.",
    "--config": "Put its settings in spec.engine, where they can be checked.",
    "--api-key": "Keep the key in a Secret, and name it in spec.engine.apiKeySecretRef.",
    "--hf-token": "Keep the token in a Secret, and name it in spec.model.tokenSecretRef.",
    **dict.fromkeys(("--port", "--uds", "--grpc", "--ssl-certfile", "--ssl-keyfile"), _FIXED_LISTENER),
    **dict.fromkeys(("--nnodes", "--node-rank", "--headless"), _ONE_POD),
}
GUARDED = (*FIELDS, *_OTHER_PARALLEL, *_RESERVED, "--host")
ALL_ADDRESSES = ("0.0.0.0", "::")


def read_flags(arguments: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    """Each flag and its first value.

    vLLM accepts `_` for `-`, `--flag=value`, `--flag.key value`, `-fvalue` and any unique prefix.
    """
    for index, argument in enumerate(arguments):
        if not re.match("--?[A-Za-z]", argument):
            continue
        name, equals, value = argument.partition("=")
        following = arguments[index + 1] if index + 1 < len(arguments) else None
        if name[:2] in _SHORT and name[2:]:
            yield _SHORT[name[:2]], argument[2:]
        else:
            yield _full_name(name.partition(".")[0].replace("_", "-")), value if equals else following


def _full_name(name: str) -> str:
    if name in _SHORT or name in (*GUARDED, "--tokenizer"):
        return _SHORT.get(name, name)
    known = (*_SHORT, *GUARDED, _TOKENIZER_REVISION, "--hf-config-path")
    spelling = next((flag for flag in known if flag.startswith(name)), name)
    return _SHORT.get(spelling, spelling)


def serve_arguments(inputs: PodInputs) -> list[str]:
    """What follows `vllm serve`."""
    flags = _flags_from_fields(inputs)
    extra = dict(read_flags(inputs.engine.extra_args))
    if TENSOR_PARALLEL not in flags | extra and (size := inputs.gpus.count // _other_ranks(extra)) > 1:
        flags[TENSOR_PARALLEL] = str(size)
    return [inputs.model.name, *(word for flag in flags.items() for word in flag), *inputs.engine.extra_args]


def model_source(inputs: PodInputs) -> tuple[str, str | None]:
    return inputs.model.name, inputs.model.revision or _value(inputs.engine.extra_args, "--revision")


def tokenizer_source(inputs: PodInputs) -> tuple[str, str | None]:
    """As in vLLM, the model's name and revision are the defaults."""
    (name, revision), extra = model_source(inputs), inputs.engine.extra_args
    return _value(extra, "--tokenizer") or name, _value(extra, _TOKENIZER_REVISION) or revision


def pinned(inputs: PodInputs, commit: str, tokenizer_commit: str | None) -> PodInputs:
    """The model's commit must not become the default for a tokenizer in another repository."""
    extra, (tokenizer, revision) = _without(inputs.engine.extra_args, "--revision"), tokenizer_source(inputs)
    if tokenizer_commit or tokenizer != inputs.model.name:
        revision = tokenizer_commit or revision or "main"
        extra = [*_without(extra, _TOKENIZER_REVISION), _TOKENIZER_REVISION, revision]
    model = inputs.model.model_copy(update={"revision": commit})
    engine = inputs.engine.model_copy(update={"extra_args": extra})
    return inputs.model_copy(update={"model": model, "engine": engine})


def _value(arguments: Sequence[str], flag: str) -> str | None:
    return dict(read_flags(arguments)).get(flag)


def _without(arguments: Sequence[str], flag: str) -> list[str]:
    kept, words = [], iter(arguments)
    for word in words:
        if flag not in dict(read_flags([word])):
            kept.append(word)
        elif "=" not in word:
            next(words, None)
    return kept


def quantization(inputs: PodInputs) -> tuple[str | None, str]:
    """That of the weights and that of the KV cache, whether a field or extraArgs sets them."""
    flags = dict(read_flags(serve_arguments(inputs)))
    return flags.get("--quantization"), flags.get("--kv-cache-dtype") or "auto"


def _flags_from_fields(inputs: PodInputs) -> dict[str, str]:
    sections = {"model": inputs.model.manifest(), "engine": inputs.engine.manifest()}
    paths = {flag: path.split(".") for flag, path in FIELDS.items()}
    return {flag: str(sections[part][key]) for flag, (part, key) in paths.items() if key in sections[part]}


def _other_ranks(flags: dict[str, str | None]) -> int:
    return math.prod(_size(flags, flag) for flag in _OTHER_PARALLEL)


def _size(flags: dict[str, str | None], flag: str) -> int:
    value = flags.get(flag, "1") or ""
    if not re.fullmatch("[1-9][0-9]{0,3}", value):
        raise _refusal(f"gives {flag} no positive whole number.", "Give it one.")
    return int(value)


def check_arguments(inputs: PodInputs) -> None:
    """Refuses extraArgs that would make vLLM run with other settings than the ones we judged."""
    arguments = inputs.engine.extra_args
    if "--" in arguments or (arguments and not arguments[0].startswith("-")):
        raise _refusal("has a positional argument.", "Start with a flag; the model is spec.model.name.")
    if any(re.match(r"--?[-\w.]+\s", argument) for argument in arguments):
        raise _refusal("has a flag and its value in one item.", "Make them two items, or join them with '='.")
    fields = _flags_from_fields(inputs)
    extra: dict[str, str | None] = {}
    for flag, value in read_flags(arguments):
        if flag in _RESERVED:
            raise _refusal(f"may not set {flag}.", _RESERVED[flag])
        if flag == "--host" and value not in ALL_ADDRESSES:
            raise _refusal("sets a --host that the Service cannot reach.", "Remove it.")
        if flag in fields:
            raise _refusal(f"repeats {flag}, which spec.{FIELDS[flag]} sets.", "Remove one of the two.")
        if flag in extra and flag in GUARDED:
            raise _refusal(f"has {flag} twice.", "Remove one of the two.")
        extra[flag] = value
    _check_parallel_sizes({**fields, **extra}, inputs.gpus.count)


def _check_parallel_sizes(flags: dict[str, str | None], gpus: int) -> None:
    ranks = _size(flags, TENSOR_PARALLEL) * _other_ranks(flags)
    if ranks > gpus or (TENSOR_PARALLEL not in flags and gpus % ranks):
        raise Refusal(
            Code.INVALID_ARGUMENTS,
            f"The engine's parallel sizes multiply to {ranks}, and spec.gpus.count is {gpus}.",
            "Make them match.",
        )


def _refusal(problem: str, fix: str) -> Refusal:
    return Refusal(Code.INVALID_ARGUMENTS, f"spec.engine.extraArgs {problem}", fix)
