"""Kubernetes Events, for `kubectl describe`."""

import logging
import math
import time
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from vllm_fleet.api.names import FIELD_MANAGER
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.errors import NotFound
from vllm_fleet.clients.kube.resources import EVENTS, Object
from vllm_fleet.util.cache import ExpiringCache

logger = logging.getLogger(__name__)

REPEAT_SECONDS = 120.0
# The API server's default lifetime of an Event.
FORGET_SECONDS = 3600.0
MOST_MESSAGES = 10
MAX_REMEMBERED = 4096
MAX_MESSAGE_BYTES = 1024


@dataclass
class _Series:
    """One Event object, and how often what it tells has happened."""

    name: str | None = None
    count: int = 0
    sent_at: float = -math.inf


class Recorder:
    """A repeat raises the count of the earlier Event, with one write in two minutes at most.

    With `fold`, an object gets ten Events for one reason, and further messages count as repeats of the last.
    `clock` gives Unix time.
    """

    def __init__(self, kube: Kube, clock: Callable[[], float] = time.time, *, fold: bool = False) -> None:
        self._kube = kube
        self._clock = clock
        self._fold = fold
        self._topics: ExpiringCache[dict[int, _Series]] = ExpiringCache(MAX_REMEMBERED)

    async def record(
        self, involved: Mapping[str, Any], *, reason: str, message: str, warning: bool = False
    ) -> None:
        """Never raises: an Event is a courtesy, and must not fail the work it describes."""
        series = _Series()
        try:
            now, reference, message = self._clock(), _reference(involved), _shortened(message)
            topic = (*reference.values(), reason, warning, None if self._fold else hash(message))
            series = self._series(topic, message, now)
            series.count += 1
            if now - series.sent_at >= REPEAT_SECONDS:
                series.sent_at = now  # Before sending, so that concurrent calls make one Event.
                await self._send(series, _event(reference, reason, message, warning, now))
        except Exception as error:
            series.sent_at = -math.inf
            logger.warning("Cannot record the event %s: %s", reason, error)

    def _series(self, topic: Hashable, message: str, now: float) -> _Series:
        earlier = self._topics.get(topic) or {}
        known = {key: series for key, series in earlier.items() if now - series.sent_at < FORGET_SECONDS}
        self._topics.put(topic, known)
        if hash(message) not in known and len(known) >= MOST_MESSAGES:
            return next(reversed(known.values()))
        return known.setdefault(hash(message), _Series())

    async def _send(self, series: _Series, event: Object) -> None:
        event["count"] = series.count
        if series.name:
            changes = {field: event[field] for field in ("count", "lastTimestamp", "message")}
            with suppress(NotFound):  # It has expired.
                await self._kube.patch(EVENTS, series.name, event["metadata"]["namespace"], changes)
                return
        series.name = (await self._kube.create(event))["metadata"].get("name")


def _reference(obj: Mapping[str, Any]) -> dict[str, str]:
    metadata = obj["metadata"]
    identity = {key: metadata[key] for key in ("namespace", "name", "uid") if metadata.get(key)}
    return {"apiVersion": obj["apiVersion"], "kind": obj["kind"], **identity}


def _shortened(message: str) -> str:
    encoded = message.encode(errors="replace")
    if len(encoded) <= MAX_MESSAGE_BYTES:
        return message
    return encoded[: MAX_MESSAGE_BYTES - 3].decode(errors="ignore") + "..."


def _event(reference: dict[str, str], reason: str, message: str, warning: bool, now: float) -> Object:
    timestamp = datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {
            "generateName": f"{reference['name'][:200].rstrip('.-')}-",
            "namespace": reference.get("namespace", "default"),  # Where cluster-wide objects' Events belong.
        },
        "involvedObject": reference,
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message,
        "source": {"component": FIELD_MANAGER},
        "reportingComponent": FIELD_MANAGER,
        "firstTimestamp": timestamp,
        "lastTimestamp": timestamp,
    }
