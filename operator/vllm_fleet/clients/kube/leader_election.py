"""Leader election on a Lease. The rules are in lease_rules; this file has the requests and the waiting."""

import asyncio
import logging
import secrets
import socket
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.errors import Conflict, KubeError
from vllm_fleet.clients.kube.fence import Fence
from vllm_fleet.clients.kube.lease_rules import (
    LeaseTiming,
    ObservedRecord,
    claimed,
    holder_of,
    may_take,
    released,
    sight,
)
from vllm_fleet.clients.kube.resources import LEASES, Object
from vllm_fleet.clients.kube.tasks import together

logger = logging.getLogger(__name__)

Work = Callable[[], Coroutine[None, None, None]]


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
        timing: LeaseTiming = LeaseTiming(),  # noqa: B008 (frozen)
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        # A restarted container has its pod's name, and must not pass for the process that it replaces.
        self.identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._kube = kube
        self._lease_config = lease_config
        self._fence = fence
        self._timing = timing
        self._clock = clock
        self._sighting: ObservedRecord | None = None
        self._news = ""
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
                self._announce(f"Leading as {self.identity}")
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
                self._announce(f"Standing by: cannot use the Lease: {_cause(error)}", logging.WARNING)
            await asyncio.sleep(self._timing.poll)

    async def _try_to_take(self) -> bool:
        lease = await self._read()
        self._sighting = sight(self._sighting, lease, self._clock(), self._timing)
        if not may_take(self._sighting, self.identity, self._clock()):
            self._announce(f"Standing by: {self._sighting.holder} holds the Lease")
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
        self._announce(f"Stepping down: {cause}", logging.WARNING)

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
        self._sighting = sight(self._sighting, stored, self._clock(), self._timing)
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

    def _announce(self, news: str, level: int = logging.INFO) -> None:
        if news != self._news:
            self._news = news
            logger.log(level, "%s", news)


def _cause(error: Exception) -> str:
    return str(error) or "the API server did not answer in time"
