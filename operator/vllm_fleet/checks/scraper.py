"""Reads the request logs and the metrics of many pods at once."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace

import aiohttp
from pydantic import ValidationError

from vllm_fleet.api.names import REQUEST_LOG_PATH
from vllm_fleet.checks.synthetic import SyntheticTraffic
from vllm_fleet.clients.vllm.client import EngineClient
from vllm_fleet.clients.vllm.endpoint import Endpoint
from vllm_fleet.clients.vllm.failures import EngineError
from vllm_fleet.clients.vllm.metrics import MetricsError, parse_metrics
from vllm_fleet.clients.vllm.transport import EngineTransport
from vllm_fleet.rollout.analysis import Observer, Scrape
from vllm_fleet.rollout.analysis.pods import digest
from vllm_fleet.rollout.analysis.request_log import Page

_AT_ONCE = 8  # On each side.
_SECONDS = 10
_MAX_PAGES = 50


class _PageError(Exception):
    """The text follows a pod's name."""


class Scraper:
    def __init__(
        self,
        session: aiohttp.ClientSession,
        observer: Observer,
        synthetic: SyntheticTraffic,
        clock: Callable[[], float],
    ) -> None:
        self._session = session
        self._observer = observer
        self._synthetic = synthetic
        self._clock = clock

    async def scrape(self, pods: Sequence[Endpoint], *, log: bool, needs_metrics: bool) -> list[Scrape]:
        """The log is read of the pods that keep one. Where it is the source, the metrics may be missing."""
        slots = asyncio.Semaphore(_AT_ONCE)

        async def read(pod: Endpoint) -> Scrape:
            scrape = Scrape(
                pod.uid or pod.name,
                self._clock(),
                restarts=pod.restarts,
                gpu_model=pod.gpu_model,
                node=pod.node,
                ready=pod.ready,
                serving=pod.serving,
                has_request_log=pod.has_request_log,
                predates_rollout=pod.predates_rollout,
            )
            problem = None
            async with slots:
                try:
                    if log and pod.has_request_log:
                        scrape = replace(scrape, page=await self._log(pod, scrape.pod))
                    scrape = await self._with_metrics(pod, scrape)
                except EngineError as error:
                    problem = error.in_full
                except (MetricsError, _PageError) as error:
                    problem = f"{pod.name} {error}"
            return scrape if scrape.page and not needs_metrics else replace(scrape, problem=problem)

        return await asyncio.gather(*map(read, pods))

    async def _with_metrics(self, pod: Endpoint, scrape: Scrape) -> Scrape:
        text = await EngineClient(self._session, pod).metrics_page()
        at, (answered, failed) = self._clock(), self._synthetic.collect(pod.name)
        reading = await asyncio.to_thread(parse_metrics, text)
        return replace(scrape, at=at, reading=reading, synthetic=answered, synthetic_failed=failed)

    async def _log(self, pod: Endpoint, identity: str) -> Page:
        """All that is new, as one page."""
        log, after = self._observer.place(identity)
        page = await self._page(pod, after)
        if after and digest(page.log) != log:
            page = await self._page(pod, 0)
        elif page.last < after:
            raise _PageError("serves a request log that has gone backwards")
        requests, last = list(page.requests), page.last
        for _ in range(_MAX_PAGES):
            if not page.requests or requests[-1].number >= last:
                break
            following = await self._page(pod, requests[-1].number)
            if following.log != page.log:
                break
            page = following
            requests += page.requests
        return page.model_copy(update={"requests": requests})

    async def _page(self, pod: Endpoint, after: int) -> Page:
        try:
            text = await EngineTransport(self._session, pod, _SECONDS).text(
                f"{REQUEST_LOG_PATH}?after={after}"
            )
        except EngineError as error:
            # The number would make each report differ from the last.
            raise _PageError(
                error.in_full.removeprefix(f"{pod.name} ").replace(f"?after={after}", "")
            ) from None
        try:
            page = Page.model_validate_json(text)
        except ValidationError as error:
            is_foreign = any(
                each["loc"] == ("format",) and each["type"] != "missing" for each in error.errors()
            )
            raise _PageError(
                f"serves a request log that is {'from another version' if is_foreign else 'damaged'}"
            ) from None
        numbers = [after, *(request.number for request in page.requests)]
        if numbers != sorted(set(numbers)) or (page.requests and numbers[-1] > page.last):
            raise _PageError("serves a request log that is out of order")
        return page
