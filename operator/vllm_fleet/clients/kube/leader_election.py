"""Leader election on a Lease. No time written by another machine is ever compared with ours."""

import asyncio
import logging
import secrets
import socket
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.errors import Conflict, KubeError
from vllm_fleet.clients.kube.fence import Fence
from vllm_fleet.clients.kube.resources import LEASES, Object
from vllm_fleet.clients.kube.tasks import together

logger = logging.getLogger(__name__)

Work = Callable[[], Coroutine[None, None, None]]


@dataclass(frozen=True)
class LeaseTiming:
    """In seconds."""

    lease: int = 15
    """How long others wait after they last saw the Lease change."""
    writing: float = 10
    """How long the holder may write after it sent a renewal. The rest lets its last writes end."""
    renewal: float = 2
    poll: float = 0.5
    request: float = 4
    """Short enough for a second try after a renewal that hangs."""


@dataclass(frozen=True)
class ObservedRecord:
    """One version of the Lease, and when it runs out by our own monotonic clock."""

    version: str | None
    holder: str | None
    expires: float


def holder_of(lease: Object | None) -> str | None:
    return _spec(lease).get("holderIdentity") or None


def observe(
    previous: ObservedRecord | None, lease: Object | None, now: float, timing: LeaseTiming
) -> ObservedRecord:
    version = lease["metadata"]["resourceVersion"] if lease else None
    if previous and previous.version == version:
        return previous
    if lease is None:  # The holder of a deleted Lease writes on until it notices.
        return ObservedRecord(None, previous.holder if previous else None, now + timing.lease)
    return ObservedRecord(
        version, holder_of(lease), now + (_spec(lease).get("leaseDurationSeconds") or timing.lease)
    )


def may_take(record: ObservedRecord, identity: str, now: float) -> bool:
    return record.holder in (None, identity) or now >= record.expires


def claimed(
    lease: Object | None, namespace: str, name: str, identity: str, at: datetime, timing: LeaseTiming
) -> Object:
    """The Lease taken or renewed. It keeps the resourceVersion, so only one of two claims succeeds."""
    stamp = at.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    spec: Object = _spec(lease) | {
        "holderIdentity": identity,
        "leaseDurationSeconds": timing.lease,
        "renewTime": stamp,
    }
    if holder_of(lease) != identity:
        spec |= {
            "acquireTime": stamp,
            "leaseTransitions": spec.get("leaseTransitions", 0) + 1 if lease else 0,
        }
    metadata = lease["metadata"] if lease else {"namespace": namespace, "name": name}
    return {"apiVersion": LEASES.api_version, "kind": LEASES.kind, "metadata": metadata, "spec": spec}


def released(lease: Object) -> Object:
    return lease | {"spec": _spec(lease) | {"holderIdentity": ""}}


def _spec(lease: Object | None) -> Object:
    return (lease or {}).get("spec") or {}


class LeaseConfig(NamedTuple):
    namespace: str
    name: str


class Leadership:
    """That of a process which runs alone."""

    @property
    def is_leader(self) -> bool:
        return True

    async def run(self, lead: Work, stand_by: Work) -> None:
        await lead()


class Election(Leadership):
    """`kube` is a connection of its own, so that no renewal queues behind the work or meets the fence."""

    def __init__(
        self,
        kube: Kube,
        lease_config: LeaseConfig,
        fence: Fence,
        timing: LeaseTiming = LeaseTiming(),
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        # A restarted container has its pod's name, and must not pass for the process that it replaces.
        self.identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._kube = kube
        self._lease_config = lease_config
        self._fence = fence
        self._timing = timing
        self._clock = clock
        self._observed: ObservedRecord | None = None
        self._last_message = ""
        self._is_stopping = False
        fence.close()

    @property
    def is_leader(self) -> bool:
        return self._fence.seconds_left > 0

    async def run(self, lead: Work, stand_by: Work) -> None:
        """Runs one or the other, each afresh every time, until cancelled. Then it gives up the Lease."""
        try:
            while True:
                await together(stand_by(), self._acquire())
                self._log_once(f"Leading as {self.identity}")
                await self._term(lead)
        finally:
            self._fence.close()
            await self._release()

    async def _acquire(self) -> None:
        while True:
            try:
                async with asyncio.timeout(self._timing.request):
                    if await self._try_to_take():
                        return
            except Conflict:
                pass  # Another was quicker.
            except (KubeError, TimeoutError) as error:
                self._log_once(f"Standing by: cannot use the Lease: {_cause(error)}", logging.WARNING)
            await asyncio.sleep(self._timing.poll)

    async def _try_to_take(self) -> bool:
        lease = await self._read()
        self._observed = observe(self._observed, lease, self._clock(), self._timing)
        if not may_take(self._observed, self.identity, self._clock()):
            self._log_once(f"Standing by: {self._observed.holder} holds the Lease")
            return False
        self._fence.until = await self._claim(lease)
        return True

    async def _term(self, lead: Work) -> None:
        term = asyncio.create_task(together(lead(), self._hold()))
        try:
            await asyncio.shield(term)
        except asyncio.CancelledError:
            # A write that we cut short might land after the next leader has read the cluster.
            self._is_stopping = True
            self._fence.close()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._fence.drained(), self._timing.request)
            term.cancel()
            await asyncio.wait([term])
            raise

    async def _hold(self) -> None:
        cause = await self._renew_until_lost()
        self._fence.close()
        if self._is_stopping:
            await asyncio.Future()  # The work goes on until its last write has ended.
        self._log_once(f"Stepping down: {cause}", logging.WARNING)

    async def _renew_until_lost(self) -> str:
        pause, cause = self._timing.renewal, "this process was not running"
        while True:
            await asyncio.sleep(max(0, min(pause, self._fence.seconds_left)))
            if not self.is_leader:
                return f"the Lease was not renewed in time: {cause}"
            try:
                async with asyncio.timeout(min(self._timing.request, self._fence.seconds_left)):
                    lease = await self._read()
                    if holder_of(lease) != self.identity:
                        return f"{holder_of(lease) or 'nobody'} holds the Lease now"
                    self._fence.check()
                    until = await self._claim(lease)
                    self._fence.check()  # A write may have been refused meanwhile, so the term is over.
                self._fence.until = until
                pause, cause = self._timing.renewal, "this process was not running"
            except (KubeError, TimeoutError) as error:
                pause, cause = self._timing.poll, _cause(error)

    async def _claim(self, lease: Object | None) -> float:
        """Returns until when we may write. That counts from the sending, as others may see it at once."""
        namespace, name = self._lease_config
        sent = self._clock()
        claim = claimed(lease, namespace, name, self.identity, datetime.now(UTC), self._timing)
        stored = await (self._kube.replace(claim) if lease else self._kube.create(claim))
        self._observed = observe(self._observed, stored, self._clock(), self._timing)
        return sent + self._timing.writing

    async def _release(self) -> None:
        if not self._fence.is_settled:
            logger.warning("Leaving the Lease to expire, since a write got no answer")
            return
        with suppress(KubeError, TimeoutError):  # Then it expires.
            async with asyncio.timeout(self._timing.request):
                while (lease := await self._read()) and holder_of(lease) == self.identity:
                    with suppress(Conflict):  # With a renewal that we cut short.
                        await self._kube.replace(released(lease))
                        logger.info("Released the Lease")
                        return

    async def _read(self) -> Object | None:
        return await self._kube.get(LEASES, self._lease_config.name, self._lease_config.namespace)

    def _log_once(self, message: str, level: int = logging.INFO) -> None:
        if message != self._last_message:
            self._last_message = message
            logger.log(level, "%s", message)


def _cause(error: Exception) -> str:
    return str(error) or "the API server did not answer in time"
