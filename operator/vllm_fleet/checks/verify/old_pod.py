"""Whether there is an old pod to compare with, and if not, whether waiting would bring one."""

import asyncio
from dataclasses import dataclass

from vllm_fleet.checks.verify import gauges
from vllm_fleet.clients.vllm.client import EngineClient
from vllm_fleet.clients.vllm.failures import Broken, Disconnected, EngineError, Hung, KeyRefused, Refused
from vllm_fleet.rollout.old_pods import OldPods

_PROGRESS_SECONDS = 2.0


@dataclass(frozen=True)
class Absence:
    old_pods: OldPods
    reason: str
    failure: EngineError | None = None
    """Of an old pod that is there, but of no use."""

    @property
    def is_final(self) -> bool:
        return self.old_pods is not OldPods.EXPECTED


def missing(old_pods: OldPods) -> Absence:
    reasons = {
        OldPods.EXPECTED: "No old pod is ready to compare with.",
        OldPods.REPLACED: "No old pod is left to compare with.",
        OldPods.BROKEN: "The old pods crash, so there is none to compare with.",
    }
    return Absence(old_pods, reasons[old_pods])


async def failing(engine: EngineClient, failure: EngineError, cause: str, old_pods: OldPods) -> Absence:
    if isinstance(failure, KeyRefused) and not engine.endpoint.has_request_log:
        # Only the middleware can supply a key that has since been rotated.
        reason = "The old pod refuses the current API key, and the one that it started with is not known."
        return Absence(OldPods.REPLACED, reason, failure)
    if await _is_broken(engine, failure):
        return Absence(OldPods.BROKEN, f"The old pod is broken: it {cause}.", failure)
    return Absence(old_pods, f"The old pod {failure.pod} {cause}.", failure)


async def is_healthy(engine: EngineClient) -> bool:
    try:
        await engine.health()
    except EngineError:
        return False
    return True


async def _is_broken(engine: EngineClient, failure: EngineError) -> bool:
    """Not cut off, stopping or merely busy."""
    if not isinstance(failure, Broken | Refused) or isinstance(failure, Disconnected):
        return False
    try:
        before = await gauges.generated_tokens(engine)
        await asyncio.sleep(_PROGRESS_SECONDS)  # A pod that is stopping fails requests, and then is gone.
        is_busy = isinstance(failure, Hung) and await gauges.generated_tokens(engine) != before
    except EngineError:
        return False
    return not is_busy and await is_healthy(engine)
