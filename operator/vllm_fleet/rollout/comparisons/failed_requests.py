"""Whether the new pod fails the verify step's own requests more often than the old one."""

from dataclasses import dataclass

from vllm_fleet.api.checks import Check, Result, amounts
from vllm_fleet.api.rollout import Thresholds
from vllm_fleet.rollout.analysis.confidence import Share

FAILED_REQUESTS = "failedRequests"

_CHANCE = 0.005
_FEWEST_WITHOUT_OLD_POD = 3


@dataclass(frozen=True)
class RequestCounts:
    """Of requests that succeeded in the end. One that fails every time fails its own check."""

    sent: int
    failed: int

    def __str__(self) -> str:
        return f"{self.failed} of {self.sent}"


def judge(stable: RequestCounts | None, target: RequestCounts, thresholds: Thresholds) -> Check:
    found = f"{target} requests to the new pod failed, and succeeded when sent again"
    if not target.failed:
        result, message = Result.PASS, "No request to the new pod had to be sent again."
    elif target.failed > thresholds.max_error_rate * target.sent and _is_worse(stable, target):
        result, message = Result.FAIL, f"{found}."
    else:
        result, message = Result.WARN, f"{found}. That does not show it to be worse than the old one."
    old = str(stable) if stable else None
    both = amounts(stable.failed if stable else None, target.failed)
    return Check(
        name=FAILED_REQUESTS, result=result, stable=old, target=str(target), amounts=both, message=message
    )


def _is_worse(stable: RequestCounts | None, target: RequestCounts) -> bool:
    if stable is None:
        return target.failed >= _FEWEST_WITHOUT_OLD_POD
    return Share(target.failed, target.sent).chance_beside(Share(stable.failed, stable.sent)) < _CHANCE
