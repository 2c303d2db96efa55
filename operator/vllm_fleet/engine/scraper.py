"""Reads the metrics of many pods at once."""

import asyncio
from collections.abc import Callable, Sequence

import aiohttp

from vllm_fleet.engine.client import Engine
from vllm_fleet.engine.endpoint import Endpoint
from vllm_fleet.engine.failures import EngineError
from vllm_fleet.engine.metrics import MetricsError, parse_metrics
from vllm_fleet.engine.synthetic import SyntheticTraffic
from vllm_fleet.rollout.analysis import Scrape

_AT_ONCE = 8  # On each side.


class Scraper:
    def __init__(
        self, session: aiohttp.ClientSession, synthetic: SyntheticTraffic, clock: Callable[[], float]
    ) -> None:
        self._session = session
        self._synthetic = synthetic
        self._clock = clock

    async def scrape(self, pods: Sequence[Endpoint]) -> tuple[list[Scrape], str | None]:
        """A scrape for each pod, and what is wrong with the first that could not be read."""
        slots = asyncio.Semaphore(_AT_ONCE)
        problems: dict[str, str] = {}

        async def read(pod: Endpoint) -> Scrape:
            async with slots:
                try:
                    page = await Engine(self._session, pod).metrics_page()
                    at, ours = self._clock(), self._synthetic.collect(pod.name)
                    reading = await asyncio.to_thread(parse_metrics, page)
                    return Scrape(pod.name, at, reading, pod.restarts, pod.gpu_model, *ours)
                except EngineError as error:
                    problems[pod.name] = error.in_full
                except MetricsError as error:
                    problems[pod.name] = f"{pod.name} {error}"
            return Scrape(pod.name, self._clock(), None, pod.restarts, pod.gpu_model)

        scrapes = await asyncio.gather(*map(read, pods))
        return scrapes, problems[min(problems)] if problems else None
