"""Flags, variables and quantization methods that a vLLM release no longer has, by data/removed_flags.yaml."""

from collections.abc import Container, Iterator
from typing import Any

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding, Severity
from vllm_fleet.compat.models.settings import Settings
from vllm_fleet.compat.versions import Version
from vllm_fleet.util.tables import table

# By section: the code, and what becomes of something dropped.
_KINDS = {
    "flags": (Code.UNRECOGNIZED_ARGUMENTS, "the flag {}, and exits on a flag that it does not know"),
    "fatalVariables": (Code.VARIABLE_REMOVED, "the variable {}, and exits if it is set"),
    "variables": (Code.VARIABLE_REMOVED, "the variable {}, and ignores it"),
    "methods": (Code.PLUGIN_REQUIRED, "the quantization method {}, unless a plugin in the image adds it"),
}
_FATAL = ("flags", "fatalVariables")


def removed_flag_findings(
    release: Version | None, settings: Settings, method: str | None = None
) -> Iterator[Finding]:
    """`method` is the checkpoint's own quantization."""
    variables = {name for name, _ in settings.env}
    in_use: dict[str, Container[str | None]] = {
        "flags": {flag for flag, _ in settings.flags},
        "fatalVariables": variables,
        "variables": variables,
        "methods": {settings.value("--quantization"), settings.value("--load-format"), method},
    }
    for kind, names in in_use.items():
        for row in table("compat/data/removed_flags")[kind]:
            if release is None or release > Version.of(row["last"]):
                yield from (_finding(kind, row, name, release) for name in row["names"] if name in names)


def _finding(kind: str, row: Any, name: str, release: Version | None) -> Finding:
    code, fate = _KINDS[kind]
    is_gone = release is not None and release >= Version.of(row["gone"])
    image = f"The image has vLLM {release}" if release else "The image does not name its release"
    remark = f"; {row['needless']}" if "needless" in row else f", or use vLLM {row['last']} or older."
    return Finding(
        code=code,
        severity=Severity.ERROR if is_gone and kind in _FATAL else Severity.WARNING,
        message=f"By {row['gone']} vLLM had dropped {fate.format(name)}. {image}.",
        fix=row.get("fix", f"Remove it{remark}"),
    )
