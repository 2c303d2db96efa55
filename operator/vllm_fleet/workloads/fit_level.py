"""The verdict as it applies to other people's pods, which are kept only from where they are known to fail."""

from dataclasses import dataclass, replace
from enum import IntEnum

from vllm_fleet.api.findings import Finding, Severity, Verdict
from vllm_fleet.compat.images.forward_compat import SWITCH
from vllm_fleet.compat.images.image import ImageFacts
from vllm_fleet.compat.images.kernels import Target
from vllm_fleet.compat.judgement import OTHER_PODS, Judgement
from vllm_fleet.compat.nodes.gfd import NodeFacts
from vllm_fleet.compat.verdict import judge


class FitLevel(IntEnum):
    """Best first."""

    RUNS = 0
    DOUBTFUL = 1
    UNKNOWN = 2
    FAILS = 3


_FIT_LEVELS = {
    Verdict.NATIVE: FitLevel.RUNS,
    Verdict.MINOR_VERSION: FitLevel.DOUBTFUL,
    Verdict.UNKNOWN: FitLevel.UNKNOWN,
}


@dataclass(frozen=True)
class ContainerImage:
    """An image as one container runs it."""

    image: str
    facts: ImageFacts
    is_vllm: bool
    runtime_loads_libraries: bool

    @property
    def says_nothing(self) -> bool:
        """Not even for which platforms it is built."""
        build = self.facts.build_for(None)
        return build is not None and not (build.cuda or build.kernels)

    def on(self, node: NodeFacts) -> tuple[FitLevel, tuple[Finding, ...]]:
        if self.says_nothing:
            return FitLevel.UNKNOWN, ()
        facts = self._compiled_for(node)
        judgement = judge(facts, node, Verdict.NATIVE, OTHER_PODS)
        level = _fit_level(judgement, Verdict.NATIVE)
        if self.runtime_loads_libraries and level is not FitLevel.RUNS:
            helped = judge(facts, node, Verdict.FORWARD_COMPAT, OTHER_PODS)
            if (better := _fit_level(helped, Verdict.FORWARD_COMPAT)) < level:
                level, judgement = better, helped
        # What decides comes first.
        reasons = sorted(judgement.reasons, key=lambda reason: reason.severity is not Severity.ERROR)
        return level, tuple(reasons)

    def _compiled_for(self, node: NodeFacts) -> ImageFacts:
        """The driver compiles PTX for a newer GPU. Only vLLM is known to list PTX that it does not ship."""
        build = self.facts.build_for(node.cpu)
        if not (build and build.kernels and build.kernels.ptx and node.capability):
            return self.facts
        target = Target(node.capability.value.major, node.capability.value.minor)
        if self.is_vllm or build.vllm or SWITCH in dict(build.env) or target < build.kernels.ptx:
            return self.facts
        return ImageFacts((replace(build, kernels=replace(build.kernels, targets=(target,))),))


def _fit_level(judgement: Judgement, mode: Verdict) -> FitLevel:
    if judgement.verdict is Verdict.FORWARD_COMPAT and judgement.suits(mode):
        return FitLevel.RUNS
    return _FIT_LEVELS.get(judgement.verdict, FitLevel.FAILS)
