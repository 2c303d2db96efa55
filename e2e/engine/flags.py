"""The command line of `vllm serve`."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import dataclass, fields

from e2e.engine.machine import Build

_IGNORED_SWITCHES = """
    async-scheduling disable-custom-all-reduce disable-fastapi-docs disable-uvicorn-access-log
    enable-chunked-prefill enable-expert-parallel enable-log-requests enable-lora
    enable-prompt-tokens-details enable-request-id-headers enable-sleep-mode
    enforce-eager trust-remote-code
"""
_IGNORED_OPTIONS = """
    attention-backend block-size chat-template code-revision compilation-config cpu-offload-gb
    distributed-executor-backend download-dir generation-config hf-overrides kv-cache-memory-bytes
    kv-transfer-config limit-mm-per-prompt load-format max-log-len max-lora-rank max-loras
    max-num-batched-tokens otlp-traces-endpoint override-generation-config pooler-config reasoning-parser
    revision seed show-hidden-metrics-for-version swap-space tokenizer tokenizer-mode
    tokenizer-revision tool-call-parser uvicorn-log-level
"""


@dataclass(frozen=True)
class Flags:
    model: str
    host: str
    port: int
    root_path: str
    served_model_name: Sequence[str]
    api_key: Sequence[str]
    middleware: Sequence[str]
    tensor_parallel_size: int
    pipeline_parallel_size: int
    data_parallel_size: int
    dtype: str
    quantization: str | None
    kv_cache_dtype: str
    max_model_len: int | None
    max_num_seqs: int
    max_logprobs: int
    gpu_memory_utilization: float
    runner: str
    task: str
    disable_log_stats: bool
    enable_server_load_tracking: bool
    shutdown_timeout: int
    enable_prefix_caching: bool
    enable_auto_tool_choice: bool
    kv_sharing_fast_prefill: bool
    lora_modules: Sequence[tuple[str, str]]
    speculative_tokens: int

    @property
    def world_size(self) -> int:
        return self.tensor_parallel_size * self.pipeline_parallel_size * self.data_parallel_size


def parse_flags(argv: Sequence[str], build: Build) -> Flags:
    """Parse `serve MODEL [flags]` as this build would, exiting with status 2 on a flag that it lacks."""
    parser = _parser(build)
    parsed = parser.parse_args([_with_dashes(argument) for argument in argv])
    parsed.model = parsed.model_tag or parsed.model
    if not parsed.model:
        parser.error("the following arguments are required: model_tag")
    return Flags(**{field.name: getattr(parsed, field.name) for field in fields(Flags)})


def _parser(build: Build) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="vllm", usage="vllm serve [model_tag] [options]")
    add = parser.add_argument
    add("command", choices=["serve"])
    add("model_tag", nargs="?")
    add("--model")
    add("--host", default="0.0.0.0")
    add("--port", type=int, default=8000)
    add("--root-path", default="")
    add("--served-model-name", nargs="+", default=[])
    add("--api-key", nargs="+", default=[])
    add("--middleware", action="append", default=[])
    add("--tensor-parallel-size", "-tp", type=int, default=1)
    add("--pipeline-parallel-size", "-pp", type=int, default=1)
    add("--data-parallel-size", "-dp", type=int, default=1)
    add("--dtype", default="auto", choices=["auto", "bfloat16", "float", "float16", "float32", "half"])
    add("--quantization", "-q")
    add("--kv-cache-dtype", default="auto")
    add("--max-model-len", type=_token_count)
    add("--max-num-seqs", type=int, default=256)
    add("--max-logprobs", type=int, default=20)
    add("--gpu-memory-utilization", type=float, default=0.92 if build.release >= (0, 20) else 0.9)
    add("--runner", default="auto", choices=["auto", "generate", "pooling"])
    add("--task", "--convert", default="auto", choices=["auto", "generate", "embed", "score", "classify"])
    add("--disable-log-stats", action="store_true")
    add("--enable-server-load-tracking", action="store_true")
    add("--enable-prefix-caching", action=argparse.BooleanOptionalAction, default=True)
    add("--enable-auto-tool-choice", action=argparse.BooleanOptionalAction, default=False)
    add("--kv-sharing-fast-prefill", action=argparse.BooleanOptionalAction, default=False)
    add("--lora-modules", nargs="+", type=_adapter, default=[])
    add("--speculative-config", dest="speculative_tokens", type=_speculative_tokens, default=0)
    if build.release >= (0, 18):
        add("--shutdown-timeout", type=int)
    parser.set_defaults(shutdown_timeout=0)
    for name in _IGNORED_SWITCHES.split():
        add(f"--{name}", action=argparse.BooleanOptionalAction)
    for name in _IGNORED_OPTIONS.split():
        add(f"--{name}", nargs="+")
    return parser


def _with_dashes(argument: str) -> str:
    if not argument.startswith("--"):
        return argument
    name, equals, value = argument.partition("=")
    return name.replace("_", "-") + equals + value


def _adapter(text: str) -> tuple[str, str]:
    """Its name and its path, from NAME=PATH or from JSON."""
    if text.startswith("{"):
        module = json.loads(text)
        return module["name"], module["path"]
    name, path = text.split("=")
    return name, path


def _speculative_tokens(text: str) -> int:
    return int(json.loads(text).get("num_speculative_tokens", 1))


def _token_count(text: str) -> int | None:
    """vLLM reads 32k as 32,000 and 32K as 32,768."""
    if text in ("auto", "-1"):
        return None
    unit = {"k": 1000, "K": 1024, "m": 1000**2, "M": 1024**2}.get(text[-1:])
    return int(float(text[:-1]) * unit) if unit else int(text)
