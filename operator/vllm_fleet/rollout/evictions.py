"""Pods that kubelets evict. One with no memory limit that leaks ends so, and never restarts."""

from vllm_fleet.api.checks import Check, Result, amounts
from vllm_fleet.cluster.pods import PodInfo
from vllm_fleet.rollout.due_checks import Monitoring
from vllm_fleet.rollout.input import RevisionState
from vllm_fleet.rollout.state import RolloutState

_FEWEST = 2  # And as many more for each old pod's. One may be the doing of a neighbour on its node.


def evictions(state: RolloutState, monitoring: Monitoring) -> Check | None:
    """None if the new revision has had none since its rollout began."""
    revision = monitoring.target.revision
    if not (new := _evicted(state, revision)):
        return None
    old, nodes = _evicted(state, monitoring.stable.revision), {pod.node for pod in new}
    is_at_fault = len(new) >= _FEWEST * (len(old) + 1) and not nodes <= revision.suspected_nodes
    cause = new[-1].failure.message if new[-1].failure else ""
    return Check(
        name="evictions",
        result=Result.FAIL if is_at_fault else Result.WARN,
        stable=str(len(old)),
        target=str(len(new)),
        amounts=amounts(len(old), len(new)),
        message=f"{cause} A step's time restarts after each eviction.".strip(),
        node=nodes.pop() if is_at_fault and len(nodes) == 1 else None,
    )


def _evicted(state: RolloutState, revision: RevisionState) -> list[PodInfo]:
    since = (state.rollout.retried_at if state.rollout else None) or state.judged_rollout_start
    return [pod for pod in revision.ended if pod.evicted_at and pod.evicted_at >= since]
