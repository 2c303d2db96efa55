"""The objects of one of our own kinds, as kopf delivers them."""

import asyncio
import logging
from collections.abc import Callable
from typing import Generic, NamedTuple, Self, TypeVar

from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.informer import Informer
from vllm_fleet.clients.kube.resources import Object, Resource
from vllm_fleet.clients.kube.tasks import together, wait_for_event
from vllm_fleet.cluster.records import Key

logger = logging.getLogger(__name__)

T = TypeVar("T")

CHECK_SECONDS = 5.0
STALL_SECONDS = 20.0


class _Version(NamedTuple):
    key: Key
    uid: str
    number: int

    @classmethod
    def of(cls, obj: Object) -> Self:
        metadata = obj["metadata"]
        key = (metadata.get("namespace") or "", metadata["name"])
        return cls(key, metadata["uid"], int(metadata["resourceVersion"]))


class KopfCache(Informer[_Version], Generic[T]):
    """kopf fills `objects`. The informer watches only their metadata, for what kopf cannot say.

    kopf gives no sign that its first list is complete or how far its watch has come, and after an expired
    watch it does not report what was deleted in the gap.
    """

    def __init__(
        self,
        kube: Kube,
        resource: Resource,
        *,
        read: Callable[[Object], T],
        on_change: Callable[[Key, T | None, T | None], None],
        optional: bool = False,
    ) -> None:
        super().__init__(
            kube,
            resource,
            trim=_Version.of,
            on_change=self._listed_changed,
            optional=optional,
            metadata_only=True,
        )
        self.synced = asyncio.Event()
        self.objects: dict[Key, T] = {}
        self.stalled = asyncio.Event()
        """Set when kopf must list again."""
        self._read = read
        self._on_change = on_change
        self._delivered: dict[Key, _Version] = {}
        self._progress = asyncio.Event()

    def deliver(self, obj: Object, *, deleted: bool = False) -> None:
        """Takes what kopf says, unless we know something newer."""
        self._progress.set()
        self._take(obj, deleted=deleted)

    def _take(self, obj: Object, *, deleted: bool = False) -> None:
        version = _Version.of(obj)
        known = self._delivered.get(version.key)
        if deleted:
            self.forget(version.key, version.uid)
        elif not (known and known.number >= version.number) and not self._is_gone(version):
            self._delivered[version.key] = version
            try:
                old, self.objects[version.key] = self.objects.get(version.key), self._read(obj)
                self._on_change(version.key, old, self.objects[version.key])
            except Exception:  # The last record stays, since dropping it would look like a deletion.
                logger.exception("Cannot read %s %s", self.resource.kind, "/".join(filter(None, version.key)))

    def observe(self, obj: Object) -> None:
        """The reply to our own write may arrive after the news of the object's deletion."""
        if _Version.of(obj).key in self._delivered:
            self._take(obj)  # It is no sign that kopf's watch lives.

    def forget(self, key: Key, uid: str) -> None:
        if key in self._delivered and self._delivered[key].uid == uid:
            del self._delivered[key]
            self._on_change(key, self.objects.pop(key, None), None)

    async def catch_up(self) -> None:
        await super().catch_up()
        await self._wait_for_kopf()

    async def run(self) -> None:
        await together(super().run(), self._check_kopf())

    async def _check_kopf(self) -> None:
        await self._listed.wait()
        while True:
            await self._wait_for_kopf()
            # Those that came and went while our own watch was down.
            for version in list(filter(self._is_gone, self._delivered.values())):
                self.forget(version.key, version.uid)
            self.synced.set()
            await asyncio.sleep(CHECK_SECONDS)

    async def _wait_for_kopf(self) -> None:
        """Until it has delivered all that the informer knows now."""
        for version in self.values():
            while self._is_outstanding(version):
                self._progress.clear()
                # Silence too if the kind's CRD came after kopf had started, since it never looks again.
                if not await wait_for_event(self._progress, STALL_SECONDS):
                    logger.warning("Cannot follow %s, will list again: no events", self.resource.plural)
                    self.failures += 1
                    self.stalled.set()

    def _listed_changed(self, old: _Version | None, new: _Version | None) -> None:
        if old and (new is None or new.uid != old.uid):
            self._progress.set()
            self.forget(old.key, old.uid)
        elif old and new and new.number < old.number:  # etcd has been restored from a snapshot.
            self._delivered[new.key] = new._replace(number=0)
            self.stalled.set()

    def _current(self, key: Key) -> _Version | None:
        return self.get(key[1], key[0])

    def _is_outstanding(self, version: _Version) -> bool:
        current, known = self._current(version.key), self._delivered.get(version.key)
        return current is not None and (known is None or known.number < min(version.number, current.number))

    def _is_gone(self, version: _Version) -> bool:
        current = self._current(version.key)
        return version.number <= self._position and (current is None or current.uid != version.uid)
