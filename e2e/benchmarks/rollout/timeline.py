"""What the API server's watches delivered, and when."""

import threading
import time
from dataclasses import dataclass

from e2e.lab.api import Api, Object

_KINDS = ("VLLMDeployment", "ReplicaSet", "Pod")


@dataclass(frozen=True)
class WatchEvent:
    at: float
    """Wall-clock time, which the lab's processes share."""
    obj: Object


class Timeline:
    """Records from its creation until the cluster ends."""

    def __init__(self, api: Api) -> None:
        self._events: dict[str, list[WatchEvent]] = {kind: [] for kind in _KINDS}
        self._failure: Exception | None = None
        for kind in _KINDS:
            threading.Thread(target=self._record, args=(api, kind), daemon=True).start()

    def of(self, kind: str, namespace: str) -> list[WatchEvent]:
        if self._failure:
            raise self._failure
        return [seen for seen in self._events[kind] if seen.obj["metadata"]["namespace"] == namespace]

    def _record(self, api: Api, kind: str) -> None:
        try:
            for _, obj in api.watch(kind):
                self._events[kind].append(WatchEvent(time.time(), obj))
        except Exception as error:  # Every watch ends so with the cluster. Before that, readers must hear.
            self._failure = error
