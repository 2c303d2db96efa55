"""What vLLM is started with, as far as a verdict depends on it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

from vllm_fleet.api.base import Manifest
from vllm_fleet.compat.models.arguments import read_flags

_Pairs = tuple[tuple[str, str | None], ...]


@dataclass(frozen=True)
class Settings:
    flags: _Pairs = ()
    env: _Pairs = ()
    """The value is None where it comes from a Secret or the like."""
    arguments: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """As written. `flags` keeps only the last of several dotted flags."""

    @classmethod
    def read(cls, arguments: Sequence[str], env: Iterable[Manifest] = ()) -> Self:
        """From what follows `vllm serve`, and a container's env."""
        variables = {v["name"]: None if v.get("valueFrom") else str(v.get("value") or "") for v in env}
        return cls(tuple(dict(read_flags(arguments)).items()), tuple(variables.items()), tuple(arguments))

    def has(self, *flags: str) -> bool:
        return any(flag in flags for flag, _ in self.flags)

    def value(self, flag: str) -> str | None:
        return dict(self.flags).get(flag)

    def size(self, kind: str) -> int:
        """The tensor, pipeline, data or prefill-context parallel size."""
        value = self.value(f"--{kind}-parallel-size") or ""
        return int(value) if re.fullmatch("[1-9][0-9]{0,3}", value) else 1

    @property
    def gpus(self) -> int:
        """The fewest that one pod needs. Data-parallel ranks, and all with --nnodes, may be elsewhere."""
        if self.has("--nnodes") or self.value("--distributed-executor-backend") == "ray":
            return 1
        about_data = {flag for flag, _ in self.flags if flag.startswith("--data-parallel-")}
        local = self.size("data") if about_data == {"--data-parallel-size"} else 1
        return self.size("tensor") * self.size("pipeline") * self.size("prefill-context") * local

    @property
    def memory_share(self) -> float | None:
        value = self.value("--gpu-memory-utilization") or ""
        return float(value) if re.fullmatch(r"0?\.[0-9]*[1-9][0-9]*|1(\.0*)?", value) else None

    @property
    def attention_backend(self) -> str | None:
        """None if vLLM chooses. Empty if the user does, in a way that we do not read."""
        env = dict(self.env)
        if self.has("--attention-backend", "--attention-config", "-ac"):
            return (self.value("--attention-backend") or "").upper()
        return (env["VLLM_ATTENTION_BACKEND"] or "").upper() if "VLLM_ATTENTION_BACKEND" in env else None


NO_SETTINGS = Settings()
