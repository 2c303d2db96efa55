"""Look-ups in the data files."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from vllm_fleet.compat.versions import Version
from vllm_fleet.util.tables import table

_RELEASE_TAG = re.compile(
    r"v(?P<version>[0-9]{1,4}\.[0-9]{1,4}\.[0-9]{1,4})(\.[0-9]{1,4}|\.post[0-9]{1,4})?"
    r"(-(?P<cpu>x86_64|aarch64))?(-(?P<variant>cu[0-9]+))?(-(?P<late_cpu>x86_64|aarch64))?"
    r"(-ubuntu2404|-efa|-zstd)*"
)
_TAG_PLATFORMS = {"x86_64": "amd64", "aarch64": "arm64"}


@cache
def _branches() -> list[tuple[int, Version]]:
    return sorted(
        (branch, Version.of(cuda)) for branch, cuda in table("compat/data/drivers")["branches"].items()
    )


def cuda_of_branch(branch: int) -> Version | None:
    """The newest CUDA that a driver branch is known to run."""
    return max((cuda for listed, cuda in _branches() if listed <= branch), default=None)


def first_branch_for(cuda: Version) -> int | None:
    """The oldest driver branch that runs this CUDA natively, unless the CUDA is newer than the table."""
    return next((branch for branch, newest in _branches() if newest >= cuda), None)


def instance_products() -> list[tuple[str, str]]:
    """Globs over cloud instance types in lower case, each with the product that those machines have."""
    return list(table("compat/data/instances")["instances"].items())


def known_branches() -> list[int]:
    return [branch for branch, _ in _branches()]


def compat_branches(cuda: Version) -> tuple[int, ...]:
    """The older driver branches that this CUDA's cuda-compat libraries are known to load on."""
    return tuple(table("compat/data/forward")["branches"].get(str(cuda), ()))


def compat_build(cuda: Version) -> Version | None:
    """The newest driver build that this CUDA's cuda-compat libraries are known to match."""
    return Version.parse(table("compat/data/forward")["builds"].get(str(cuda)))


def defect_rows() -> Sequence[Mapping[str, Any]]:
    return list(table("compat/data/defects")["defects"])


def release_rows() -> Sequence[Mapping[str, Any]]:
    return list(table("compat/data/releases")["releases"])


def is_newer_than_table(branch: int) -> bool:
    return branch > _branches()[-1][0]


def release_of(tag: str) -> Version | None:
    """The vLLM release that an official tag names, whether or not the table lists it."""
    match = _RELEASE_TAG.fullmatch(tag)
    return Version.of(match["version"]) if match else None


def release_platforms(tag: str) -> Mapping[str, Mapping[str, str]]:
    """By CPU architecture, the cuda and architectures of an official tag. Empty if it is not listed."""
    match = _RELEASE_TAG.fullmatch(tag)
    if match is None:
        return {}
    version = Version.of(match["version"])
    only = _TAG_PLATFORMS.get(match["cpu"] or match["late_cpu"])
    for row in release_rows():
        if Version.of(row["from"]) <= version <= Version.of(row["to"]):
            platforms = row["variants"].get(match["variant"] or "", {})
            return {cpu: facts for cpu, facts in platforms.items() if only in (None, cpu)}
    return {}
