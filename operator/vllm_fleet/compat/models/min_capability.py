"""The GPUs that an engine setting rules out, by data/min_capability.yaml."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding, Severity
from vllm_fleet.compat.images.image import Build
from vllm_fleet.compat.versions import Fact, Version
from vllm_fleet.util.tables import table

_ADVICE = {
    "--dtype": (Code.DTYPE_UNSUPPORTED, "set the dtype to float16 or auto"),
    "--quantization": (Code.QUANTIZATION_UNSUPPORTED, "use a model that is quantized another way"),
    "--kv-cache-dtype": (Code.QUANTIZATION_UNSUPPORTED, "set the KV cache's dtype to auto"),
}


@dataclass(frozen=True)
class MinCapability:
    """A row of the table, as it bears on one build and its settings."""

    flag: str
    value: str
    release: Version | None
    capability: Version
    is_exact: bool
    """It concerns that capability alone, and not those below it."""
    doubt: str | None
    """What happens, if vLLM may start all the same."""
    fix: str | None
    source: str

    def concerns(self, capability: Version) -> bool:
        return capability == self.capability if self.is_exact else capability < self.capability

    def finding(self, product: str | None, capability: Fact, setting: str | None = None) -> Finding:
        code, alternative = _ADVICE[self.flag]
        setting = setting or f"{self.flag} {self.value}"
        release = f" in vLLM {self.release}" if self.release else ""
        if self.doubt:
            claim = f"There {setting} is at risk{release}: {self.doubt}"
        elif self.is_exact:
            claim = f"There {setting} fails{release}"
        else:
            claim = f"{setting} needs {self.capability} or more{release}"
        return Finding(
            code=code,
            severity=Severity.WARNING if self.doubt else Severity.ERROR,
            message=f"{product or 'The GPU'} has compute capability {capability.value}"
            f" (from {capability.origin}). {claim} (from {self.source}).",
            fix=self.fix or f"Use a GPU of capability {self.capability} or more, or {alternative}.",
        )


@lru_cache(maxsize=1024)
def minimums(build: Build) -> tuple[MinCapability, ...]:
    """The certain ones first."""
    found = (
        _minimum(row, build) for row in table("compat/data/min_capability")["floors"] if _applies(row, build)
    )
    return tuple(sorted(found, key=lambda minimum: minimum.doubt is not None))


def minimums_missed(build: Build, capability: Version) -> list[MinCapability]:
    """For each flag, the weightiest minimum that a GPU misses."""
    missed: dict[str, MinCapability] = {}
    for minimum in minimums(build):
        if minimum.concerns(capability):
            missed.setdefault(minimum.flag, minimum)
    return list(missed.values())


def rules_out(build: Build, capability: Version) -> bool:
    return any(not minimum.doubt and minimum.concerns(capability) for minimum in minimums(build))


def _applies(row: Any, build: Build) -> bool:
    settings = build.settings
    if settings.value(row["flag"]) not in row["values"]:
        return False
    backend = settings.attention_backend
    if "backend" in row and row["backend"] != ("default" if backend is None else backend):
        return False
    if "cuda" in row and not (build.cuda and build.cuda.value.major == row["cuda"]):
        return False
    release = build.vllm
    return not release or Version.of(row.get("from", 0)) <= release <= Version.of(row.get("to", release.text))


def _minimum(row: Any, build: Build) -> MinCapability:
    is_guess = build.vllm is None and ("from" in row or "to" in row)
    return MinCapability(
        flag=row["flag"],
        value=build.settings.value(row["flag"]) or "",
        release=build.vllm,
        capability=Version.of(row.get("on") or row["below"]),
        is_exact="on" in row,
        doubt="it fails in some releases, and the image names none" if is_guess else row.get("warn"),
        fix=row.get("fix"),
        source=row["source"],
    )
