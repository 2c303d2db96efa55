"""Which pods copy clients' requests, and to which pods."""

from collections.abc import Container, Iterable, Sequence

from vllm_fleet.api.evidence import Evidence
from vllm_fleet.cluster.pods import PodInfo
from vllm_fleet.cluster.replicas import Replica
from vllm_fleet.manifests.drain import copy_setting
from vllm_fleet.rollout.analysis import AnalysisMode, wants_copies
from vllm_fleet.rollout.due_checks import due_monitoring
from vllm_fleet.rollout.state import RolloutState

# One new pod cannot take more than a few old ones send, and each sender costs two writes.
MAX_SENDERS = 8
_MAX_RECEIVERS = 2


def copy_settings(state: RolloutState, serving: Container[str]) -> dict[str, str]:
    """The annotation of each pod that should copy anything, by name. `serving` will have clients."""
    monitoring = due_monitoring(state)
    if monitoring is None or not monitoring.stage.may_copy:
        return {}
    old, new = (
        _able_to_copy(monitoring.stable.revision.ready),
        _able_to_copy(monitoring.target.revision.ready),
    )
    if not (old and new):
        return {}
    settings = {}
    # A failed request is tried on an old pod too, which it may kill. So that pod must have no clients.
    idle = [pod for pod in old if pod.name not in serving and not pod.serves]
    if idle and not any(_has_crashed(state, pod) for pod in monitoring.stable.revision.pods):
        is_promoted = monitoring.stage.mode is AnalysisMode.PROMOTED
        setting = copy_setting("failures", _addresses(idle[:_MAX_RECEIVERS]), samples=is_promoted)
        settings = {pod.name: setting for pod in new}
    if wants_copies(state.evidence or Evidence(), monitoring.stage):
        senders = [pod for pod in old if pod.serves][:MAX_SENDERS]
        settings |= {pod.name: copy_setting("all", _addresses(new[:1])) for pod in senders}
    return settings


def _has_crashed(state: RolloutState, pod: PodInfo) -> bool:
    """In this step, or since the promotion. An earlier crash would rule out copies for good."""
    ended = pod.last_crash.ended_at if pod.last_crash else None
    return ended is not None and ended >= (state.judged_since or state.judged_rollout_start).replace(
        microsecond=0
    )


def _able_to_copy(replicas: Iterable[Replica]) -> list[PodInfo]:
    pods = (replica.leader for replica in replicas)
    return sorted((pod for pod in pods if pod.has_request_log and pod.ip), key=lambda pod: pod.name)


def _addresses(pods: Sequence[PodInfo]) -> list[tuple[str, str]]:
    return [(pod.ip, pod.uid) for pod in pods if pod.ip]
