"""How far a step has come, which decides how long a check may stay in doubt."""

from dataclasses import dataclass
from typing import Self

from vllm_fleet.api.evidence import Evidence, Side
from vllm_fleet.rollout.analysis.schedule import Schedule
from vllm_fleet.rollout.analysis.stage import Stage

WANTED_CLIENTS = 200  # Requests. Fewer cannot tell 5 % of failures from 1 %.
_FEWEST = 70  # Enough to rule out 5 %, if none fails.
_PLENTY = 1000


@dataclass(frozen=True)
class StepProgress:
    has_clients: bool
    is_over: bool
    """The step's time has been observed."""
    is_overtime_over: bool
    is_wait_over: bool
    """No more of clients' requests are waited for."""

    @classmethod
    def of(cls, evidence: Evidence, stage: Stage) -> Self:
        schedule, observed = Schedule.of(stage.options), evidence.observed_seconds
        has_clients = any(clients_in_step(side) for side in (evidence.stable, evidence.target))
        are_few = has_clients and evidence.target.clients.requests < _PLENTY
        # A short step on a busy machine may end before our own requests have been answered.
        ours = evidence.target.requests.synthetic
        is_early = 0 < ours < _FEWEST - evidence.target.clients.requests
        overtime_end = schedule.wait_end if is_early else schedule.overtime_end
        ends = (schedule.end, overtime_end, schedule.wait_end if are_few else overtime_end)
        return cls(has_clients, *(stage.mode.is_timed and observed > 0 and observed >= end for end in ends))


def clients_in_step(side: Side) -> int:
    requests = side.requests
    clients = (requests.answered + requests.refused or requests.finished) - requests.synthetic
    # In the metrics, ours that are under way or just over cannot be told from clients'.
    return clients if side.kinds or clients > 0.05 * requests.synthetic + 2 * bool(requests.synthetic) else 0
