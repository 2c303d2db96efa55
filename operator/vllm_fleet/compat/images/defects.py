"""Known defects of particular builds, from data/defects.yaml."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from vllm_fleet.api.findings import Verdict
from vllm_fleet.compat.images.image import Build
from vllm_fleet.compat.tables import defect_rows, first_branch_for
from vllm_fleet.compat.versions import Version


@dataclass(frozen=True)
class Defect:
    verdict: Verdict
    problem: str
    fix: str
    source: str
    capabilities: frozenset[Version] = frozenset()
    above_branch: int | None = None
    """Set for a defect that strikes newer drivers, whatever the GPU."""

    def strikes(self, capability: Version | None, branch: int | None) -> bool:
        if self.above_branch is None:
            return capability in self.capabilities
        return branch is None or branch > self.above_branch


@lru_cache(maxsize=256)
def defects_of(build: Build) -> tuple[Defect, ...]:
    return tuple(defect for row in defect_rows() if (defect := _defect(row, build)))


def _defect(row: Mapping[str, Any], build: Build) -> Defect | None:
    if build.cuda is None or row.get("cuda") not in (None, build.cuda.value.major):
        return None
    if "from" in row and not (build.vllm and Version.of(row["from"]) <= build.vllm <= Version.of(row["to"])):
        return None
    if row.get("unlessSet") in dict(build.pod_env):
        return None
    capabilities = frozenset(map(Version.of, row.get("capabilities", ())))
    if row.get("unlessBuiltFor") and build.kernels:
        capabilities -= {Version.of(target.major, target.minor) for target in build.kernels.targets}
    branch = None if "capabilities" in row else first_branch_for(build.cuda.value)
    return Defect(Verdict(row["verdict"]), row["problem"], row["fix"], row["source"], capabilities, branch)
