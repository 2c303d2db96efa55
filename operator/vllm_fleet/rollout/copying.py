"""Which pods copy clients' requests, and to which pods."""

from collections.abc import Iterable, Sequence

from vllm_fleet.api.evidence import Evidence
from vllm_fleet.manifests.drain import copy_setting
from vllm_fleet.rollout.analysis import wants_copies
from vllm_fleet.rollout.pods import Pod
from vllm_fleet.rollout.probes import due_monitoring
from vllm_fleet.rollout.progress import Progress

# One new pod cannot take more than a few old ones send, and each sender costs two writes.
MAX_SENDERS = 8
_MAX_RECEIVERS = 2


def copy_settings(progress: Progress) -> dict[str, str]:
    """The annotation of each pod that should copy anything, by name."""
    monitoring = due_monitoring(progress)
    if monitoring is None or not monitoring.stage.may_copy:
        return {}
    old, new = _able(monitoring.stable.revision.ready), _able(monitoring.target.revision.ready)
    if not (old and new):
        return {}
    # A failed request is tried on an old pod too: by choice on one that has no clients.
    idle_first = sorted(old, key=lambda pod: pod.serves)
    failures = copy_setting("failures", _addresses(idle_first[:_MAX_RECEIVERS]))
    settings = {pod.name: failures for pod in new}
    if wants_copies(progress.current.evidence or Evidence(), monitoring.stage):
        senders = [pod for pod in old if pod.serves][:MAX_SENDERS]
        settings |= {pod.name: copy_setting("all", _addresses(new[:1])) for pod in senders}
    return settings


def _able(pods: Iterable[Pod]) -> list[Pod]:
    return sorted((pod for pod in pods if pod.has_request_log and pod.ip), key=lambda pod: pod.name)


def _addresses(pods: Sequence[Pod]) -> list[tuple[str, str]]:
    return [(pod.ip, pod.uid) for pod in pods if pod.ip]
