"""Everything that is settled before the model loads."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from e2e.engine.flags import Flags, parse_flags
from e2e.engine.knobs import Fault, Knobs, Task
from e2e.engine.machine import Build, Gpu, GpuFault

_NATIVE_CONTEXT = 32768
_KV_TOKENS_PER_MIB = 8
_TASK_BY_NAME = {
    "colbert": Task.TOKEN_EMBED,
    "rerank": Task.SCORE,
    "classif": Task.CLASSIFY,
    "embed": Task.EMBED,
}


@dataclass(frozen=True)
class Config:
    argv: Sequence[str]
    env: Mapping[str, str]
    flags: Flags
    knobs: Knobs
    build: Build
    gpu: Gpu | None

    @classmethod
    def read(cls, argv: Sequence[str], env: Mapping[str, str]) -> "Config":
        build = Build.from_env(env)
        return cls(argv, env, parse_flags(argv, build), Knobs.from_env(env), build, Gpu.from_env(env))

    @property
    def is_rust_front_end(self) -> bool:
        return self.env.get("VLLM_USE_RUST_FRONTEND") == "1" and self.build.release >= (0, 22)

    @property
    def keep_alive_seconds(self) -> int:
        return int(self.env.get("VLLM_HTTP_TIMEOUT_KEEP_ALIVE", 5))

    @property
    def reply_headers(self) -> list[tuple[str, str]]:
        """With no keep-alive the Rust front end says that it will close. Uvicorn closes without a word."""
        return [("connection", "close")] if self.is_rust_front_end and not self.keep_alive_seconds else []

    @property
    def served_names(self) -> Sequence[str]:
        return self.flags.served_model_name or [self.flags.model]

    @cached_property
    def adapters(self) -> Mapping[str, str]:
        return dict(self.flags.lora_modules)

    @cached_property
    def fault(self) -> Fault:
        """The node's, or else the build's."""
        if self.gpu and self.gpu.fault in (GpuFault.GARBAGE, GpuFault.HANG):
            return Fault(self.gpu.fault)
        return self.knobs.fault

    @property
    def token_seconds(self) -> float:
        return self.knobs.token_seconds * self.knobs.slowdown * (self.gpu.slowdown if self.gpu else 1)

    @property
    def api_keys(self) -> Sequence[str]:
        return [key for key in self.flags.api_key or [self.env.get("VLLM_API_KEY", "")] if key]

    @cached_property
    def task(self) -> Task:
        if self.knobs.task:
            return self.knobs.task
        if self.flags.task != "auto":
            return Task(self.flags.task)
        if self.flags.runner == "generate":
            return Task.GENERATE
        named = (task for hint, task in _TASK_BY_NAME.items() if hint in self.flags.model.lower())
        return next(named, Task.EMBED if self.flags.runner == "pooling" else Task.GENERATE)

    @cached_property
    def kv_tokens(self) -> int:
        memory_mib = self.gpu.memory_mib * self.flags.world_size if self.gpu else 0
        derived = int(memory_mib * self.flags.gpu_memory_utilization * _KV_TOKENS_PER_MIB)
        return self.knobs.kv_tokens or derived

    @property
    def max_model_len(self) -> int:
        return self.flags.max_model_len or min(_NATIVE_CONTEXT, self.kv_tokens)

    @cached_property
    def numerics(self) -> str:
        """Engines round alike only if all of this is equal."""
        flags = self.flags
        kernels = (self.build.vllm, self.build.cuda, self.gpu and self.gpu.capability)
        return repr((kernels, flags.dtype, flags.quantization, flags.kv_cache_dtype, flags.world_size))

    @cached_property
    def fingerprint(self) -> str:
        # The knobs stand for what is inside a build, so a faulty twin can be told from the healthy one.
        identity = (self.build, replace(self.flags, host="", port=0, api_key=()), self.knobs)
        return f"vllm-{self.build.vllm}-{hashlib.sha256(repr(identity).encode()).hexdigest()[:8]}"
