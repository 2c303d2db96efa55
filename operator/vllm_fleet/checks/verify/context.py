"""What every probe works from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from vllm_fleet.api.checks import Check, Result
from vllm_fleet.api.rollout import Thresholds, Verify
from vllm_fleet.checks.verify.old_pod import Absence
from vllm_fleet.checks.verify.reference import ReferenceOutputs
from vllm_fleet.clients.vllm.client import EngineClient
from vllm_fleet.rollout.comparisons.outputs import Tolerance

LEFT_OUT = "Left out by verify.skip."

_WORST_FIRST = (Result.FAIL, Result.ERROR, Result.INCONCLUSIVE, Result.WARN, Result.PASS, Result.SKIPPED)


@dataclass(frozen=True)
class VerifyContext:
    target: EngineClient
    stable: EngineClient | Absence
    options: Verify
    thresholds: Thresholds
    prompts: Sequence[str] | None = None
    same_model: bool = True
    requantized: bool = False
    reference: ReferenceOutputs | None = None
    has_damaged_reference: bool = False
    earlier_references: Sequence[ReferenceOutputs] = ()

    @property
    def tolerance(self) -> Tolerance:
        return Tolerance(self.options.outputs.max_logprob_difference, self.requantized)

    def blaming_node(self, check: Check) -> Check:
        """For a failure that a faulty GPU would cause too."""
        node = self.target.endpoint.node if check.result is Result.FAIL else None
        return check.model_copy(update={"node": node})


def not_made(result: Result, reason: str, *names: str) -> list[Check]:
    return [Check(name=name, result=result, message=reason) for name in names]


def skipped(reason: str, *names: str) -> list[Check]:
    return not_made(Result.SKIPPED, reason, *names)


def without_old_pod(absence: Absence, *names: str) -> list[Check]:
    """A comparison waits for an old pod that may come back, and cannot apply if none will."""
    return not_made(Result.SKIPPED if absence.is_final else Result.ERROR, absence.reason, *names)


def worst_first(checks: Iterable[Check]) -> list[Check]:
    return sorted(checks, key=lambda check: _WORST_FIRST.index(check.result))
