"""Watches both sides of a rollout, and reports the evidence as it grows."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

import aiohttp

from vllm_fleet.api.evidence import Evidence
from vllm_fleet.api.rollout import Analyze
from vllm_fleet.engine.endpoint import Endpoint
from vllm_fleet.engine.scraper import Scraper
from vllm_fleet.engine.synthetic import SyntheticTraffic
from vllm_fleet.rollout.analysis import Observation, Observer, Schedule, TopUp


@dataclass(frozen=True)
class Sides:
    """The ready pods that take traffic now."""

    stable: Sequence[Endpoint]
    target: Sequence[Endpoint]


async def monitor(
    session: aiohttp.ClientSession,
    sides: Callable[[], Awaitable[Sides]],
    evidence: Evidence,
    analyze: Analyze,
    report: Callable[[Observation], None],
    *,
    clock: Callable[[], float] = time.monotonic,
    sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
) -> None:
    """Carries on from `evidence` until it is cancelled."""
    schedule = Schedule.of(analyze)
    observer, top_up = Observer(evidence, schedule), TopUp(analyze)
    reported = None
    synthetic = SyntheticTraffic(session)
    scraper = Scraper(session, synthetic, clock)
    try:
        while True:
            pods = await sides()
            synthetic.forget_all_but([*pods.stable, *pods.target])
            error = await _observe(observer, scraper, pods, clock)
            observation = Observation(observer.evidence, observer.achieved_weight, error)
            if observation != reported:
                report(reported := observation)

            wait = schedule.next_scrape_in(observer.evidence.observed_seconds)
            *gaps, rest = _split(wait, 1 + (0 if error else top_up.due(observer)))
            for gap in gaps:
                await sleep(gap)
                synthetic.send(pods.stable, pods.target)
            await sleep(rest)
    finally:
        await synthetic.stop()


async def _observe(
    observer: Observer, scraper: Scraper, pods: Sides, clock: Callable[[], float]
) -> str | None:
    """Takes in a round of scrapes, and says what keeps it from counting."""
    (stable, old_problem), (target, new_problem) = await asyncio.gather(
        scraper.scrape(pods.stable), scraper.scrape(pods.target)
    )
    observer.observe(stable, target, clock())
    if not target:
        return "no new pod is ready"
    return new_problem or (None if any(scrape.reading for scrape in stable) else old_problem)


def _split(seconds: float, parts: int) -> list[float]:
    """At random, as clients arrive: a steady beat could fall in step with the engine's."""
    shares = [random.uniform(0.2, 1) for _ in range(parts)]
    return [seconds * share / sum(shares) for share in shares]
