"""Whether the packages that vLLM's arguments call for are installed, by data/features.yaml."""

import re
from collections.abc import Iterator
from typing import Any

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding, Severity
from vllm_fleet.compat.models.removed_flags import removed_flag_findings
from vllm_fleet.compat.models.settings import NO_SETTINGS, Settings
from vllm_fleet.compat.versions import Version
from vllm_fleet.inspection.checks.messages import install_command
from vllm_fleet.inspection.checks.stack import Stack
from vllm_fleet.util.tables import table

_KV_TRANSFER = "--kv-transfer-config"
# At any depth, since MultiConnector holds the configs of others.
_CONNECTOR = re.compile(r"""["']kv_connector["']\s*:\s*["'](\w+)["']""")
_RELEASE = re.compile(r"0\.[1-9][0-9]?\.[0-9]{1,3}")  # A build without Git's tags calls itself 0.1.dev1.


def feature_findings(stack: Stack, settings: Settings) -> list[Finding]:
    return [
        _missing(row, cause, _release(stack))
        for row, cause in _called_for(stack, settings)
        if not any(package in stack.distributions for package in row["packages"])
    ]


def requested_packages(stack: Stack, settings: Settings) -> set[str]:
    """Those whose native libraries must load for these arguments."""
    return {name for row, _ in _called_for(stack, settings) if row.get("native") for name in row["packages"]}


def _release(stack: Stack) -> Version | None:
    match = _RELEASE.match(stack.version_of("vllm") or "")
    return Version.parse(match[0]) if match else None


def _called_for(stack: Stack, settings: Settings) -> Iterator[tuple[Any, str]]:
    """Each row that applies, with the argument that makes it so."""
    release, variables = _release(stack), {**stack.tree.env, **dict(settings.env)}
    for row in table("inspection/checks/data/features"):
        if release and "builtIn" in row and release <= Version.of(row["builtIn"]["last"]):
            continue
        given = [(flag, value) for flag in row["flags"] for value in _values(settings, flag)]
        if "variable" in row and release and release <= Version.of(row["variableLast"]):
            given.append((row["variable"], variables.get(row["variable"])))
        causes = [f"{value} (from {source})" for source, value in given if value in row["values"]]
        if causes:
            yield row, causes[0]


def settled_by_inspection(release: Version | None) -> list[Finding]:
    """What the release alone makes us guess about the plugins that `feature_findings` looks for."""
    return [
        finding
        for row in table("inspection/checks/data/features")
        if "builtIn" in row
        for method in row["values"]
        for finding in removed_flag_findings(release, NO_SETTINGS, method)
    ]


def _values(settings: Settings, flag: str) -> list[str | None]:
    return list(_connectors(settings)) if flag == _KV_TRANSFER else [settings.value(flag)]


def _connectors(settings: Settings) -> Iterator[str]:
    """From JSON, and from flags such as --kv-transfer-config.kv_connector, of which there may be several."""
    words = settings.arguments
    for word, following in zip(words, (*words[1:], ""), strict=False):
        name, equals, value = word.partition("=")
        flag, *keys = name.split(".")
        if flag.replace("_", "-") == _KV_TRANSFER:
            value = value if equals else following
            yield from [value] if keys[-1:] == ["kv_connector"] else _CONNECTOR.findall(value)


def _missing(row: Any, cause: str, release: Version | None) -> Finding:
    gone = row["builtIn"]["gone"] if "builtIn" in row else None
    is_certain = gone is None or (release is not None and release >= Version.of(gone))
    needs = "needs" if is_certain else "may need"
    history = f" By {gone} vLLM had dropped its own code for it." if gone else ""
    return Finding(
        code=row.get("code", Code.PACKAGE_MISSING),
        severity=Severity.ERROR if is_certain else Severity.WARNING,
        message=f"{cause} {needs} {row['what']}, which is not installed.{history}",
        fix=row.get("fix") or f"Run `{install_command(row['install'], None, None)}`.",
    )
