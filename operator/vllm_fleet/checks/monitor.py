"""Watches both sides of a rollout, and reports the evidence as it grows."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

import aiohttp

from vllm_fleet.api.evidence import Evidence
from vllm_fleet.checks.scraper import Scraper
from vllm_fleet.checks.synthetic import SyntheticTraffic
from vllm_fleet.clients.vllm.endpoint import Endpoint
from vllm_fleet.rollout.analysis import AnalysisMode, Observation, Observer, Schedule, Stage, SyntheticRates
from vllm_fleet.rollout.analysis.reporting import Reporting
from vllm_fleet.rollout.analysis.stored import damage

_MAX_OLD_PODS = 16  # They are a baseline, for which a sample is enough.


@dataclass(frozen=True)
class Sides:
    """Every pod that has an address, ready or not."""

    stable: Sequence[Endpoint]
    target: Sequence[Endpoint]


async def monitor(
    session: aiohttp.ClientSession,
    sides: Callable[[], Awaitable[Sides]],
    evidence: Evidence,
    stage: Stage,
    report: Callable[[Observation], None],
    *,
    clock: Callable[[], float] = time.monotonic,
    sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
) -> None:
    """Carries on from `evidence` until it is cancelled."""
    if damaged := damage(evidence):
        report(Observation(evidence, None, damaged))
        await asyncio.Event().wait()
    schedule, observer = Schedule.of(stage.options), Observer(evidence, stage)
    top_up, reporting = SyntheticRates(stage), Reporting(evidence, stage)
    synthetic = SyntheticTraffic(session)
    scraper = Scraper(session, observer, synthetic, clock)
    began = clock()
    try:
        while True:
            pods = await sides()
            stable = [] if stage.mode is AnalysisMode.PROMOTED else _sample(pods.stable)
            everyone = [*stable, *pods.target]
            synthetic.forget_all_but(everyone)
            log = observer.uses_log([pod.has_request_log for pod in everyone])
            read = partial(scraper.scrape, needs_metrics=not log)
            old, new = await asyncio.gather(read(stable, log=log), read(pods.target, log=True))
            observer.observe(old, new, clock())
            if stage.mode.is_timed:
                wait = schedule.next_scrape_in(observer.evidence.observed_seconds)
            else:
                wait = schedule.next_watch_in(clock() - began)
            if observation := reporting.due(observer.observation, clock(), wait):
                report(observation)

            *gaps, rest = _split(wait, 1 + top_up.due(observer))
            for gap in gaps:
                await sleep(gap)
                synthetic.send(_in_use(stable), _in_use(pods.target))
            await sleep(rest)
    finally:
        await synthetic.stop()


def _sample(pods: Sequence[Endpoint]) -> list[Endpoint]:
    chosen = sorted(pods, key=lambda pod: (not pod.serving, not pod.has_request_log, pod.name))[
        :_MAX_OLD_PODS
    ]
    return sorted(chosen, key=lambda pod: pod.name)


def _in_use(pods: Sequence[Endpoint]) -> list[Endpoint]:
    ready = [pod for pod in pods if pod.ready]
    return [pod for pod in ready if pod.serving] or ready


def _split(seconds: float, parts: int) -> list[float]:
    """At random, as clients arrive: a steady beat could fall in step with the engine's."""
    shares = [random.uniform(0.2, 1) for _ in range(parts)]
    return [seconds * share / sum(shares) for share in shares]
