"""How long each controller took to act, worked out from a timeline."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from itertools import groupby, pairwise

from e2e.benchmarks.rollout.timeline import WatchEvent
from e2e.framework.deployment import is_ready
from vllm_fleet.api.base import seconds
from vllm_fleet.api.commands import COMMAND_ANNOTATION
from vllm_fleet.api.names import REVISION_LABEL

_TEMPLATE_LABEL = "pod-template-hash"


class Cause(StrEnum):
    POD = "A pod became ready"
    TIMER = "A timed pause ran out"
    COMMAND = "A promote command"


def of_operator(deployment: Sequence[WatchEvent], pods: Sequence[WatchEvent]) -> dict[Cause, list[float]]:
    """For each step, from when it could have ended until status showed the next."""
    ready = _ready_times(pods, REVISION_LABEL)
    delays: dict[Cause, list[float]] = {cause: [] for cause in Cause}
    stays = [(position, list(stay)) for position, stay in groupby(deployment, _position)]
    for (position, stay), (_, following) in pairwise(stays):
        if position is not None:
            cause, due = _due(stay, position[1], ready[position[0]])
            delays[cause].append(following[0].at - due)
    return delays


def of_deployment_controller(replica_sets: Sequence[WatchEvent], pods: Sequence[WatchEvent]) -> list[float]:
    """For each new pod of a rolling update, from its readiness until the old ReplicaSet was scaled down."""
    sizes: dict[str, int] = {}
    scale_downs = []
    for seen in replica_sets:
        name, size = seen.obj["metadata"]["name"], seen.obj["spec"]["replicas"]
        scale_downs += [seen.at] * (sizes.get(name, 0) - size)
        sizes[name] = size
    _first_install, *updates = _ready_times(pods, _TEMPLATE_LABEL).values()
    # With maxSurge 1 and maxUnavailable 0, each ready pod releases exactly one old one.
    ready = [at for update in updates for at in update]
    return [taken - due for due, taken in zip(ready, scale_downs, strict=True)]


def _position(seen: WatchEvent) -> tuple[str, int] | None:
    """The revision and the step's index, while a step is under way."""
    rollout = seen.obj.get("status", {}).get("rollout", {})
    step = rollout.get("step", 0)
    return (rollout["revision"], step) if step < rollout.get("steps", 0) else None


def _due(stay: Sequence[WatchEvent], index: int, ready: Sequence[float]) -> tuple[Cause, float]:
    """Why and when the step was due. `stay` is the object as seen during that step."""
    first = stay[0].obj
    step = first["spec"]["rollout"]["steps"][index]
    if "weight" in step:
        return Cause.POD, ready[first["spec"]["replicas"] * step["weight"] // 100 - 1]
    if duration := step["pause"].get("duration"):
        began = datetime.fromisoformat(first["status"]["rollout"]["stepStartedAt"])
        return Cause.TIMER, began.timestamp() + seconds(duration)
    return Cause.COMMAND, next(seen.at for seen in stay if _command(seen) != _command(stay[0]))


def _command(seen: WatchEvent) -> str | None:
    annotations: dict[str, str] = seen.obj["metadata"].get("annotations", {})
    return annotations.get(COMMAND_ANNOTATION)


def _ready_times(pods: Sequence[WatchEvent], label: str) -> dict[str, list[float]]:
    """When each pod first became ready, in order, by the value of `label`."""
    times: dict[str, dict[str, float]] = defaultdict(dict)
    for seen in pods:
        if is_ready(seen.obj):
            metadata = seen.obj["metadata"]
            times[metadata["labels"][label]].setdefault(metadata["uid"], seen.at)
    return {value: list(by_pod.values()) for value, by_pod in times.items()}
