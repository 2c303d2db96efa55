"""Times both pods in rounds: the same requests, at the same moment, beside as many other requests."""

import asyncio
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from vllm_fleet.api.checks import Check, Result
from vllm_fleet.checks.verify.benchmark_requests import BenchmarkRequests, RequestTiming
from vllm_fleet.checks.verify.context import LEFT_OUT, VerifyContext, skipped, without_old_pod
from vllm_fleet.checks.verify.gauges import running_requests, speculates
from vllm_fleet.checks.verify.old_pod import Absence
from vllm_fleet.checks.verify.tasks import together
from vllm_fleet.clients.vllm.client import EngineClient, Kind
from vllm_fleet.rollout.comparisons import speed
from vllm_fleet.rollout.comparisons.speed import THROUGHPUT, TTFT, Conditions, Timings

_FEWEST_PLANNED_ROUNDS = 4
_MOST_FILLER = 128
_LOAD_POLL_SECONDS = 0.25
# Keeps a ratio defined when a whole stream arrives in one read.
_CLOCK_RESOLUTION = 1e-6


@dataclass(frozen=True)
class _Round:
    stable: Sequence[RequestTiming]
    target: Sequence[RequestTiming]
    live: int | None
    """The old pod's own requests when the round began."""
    filler: int
    load_fell: bool
    """The old pod's traffic ebbed during the round, so the filler was more than it bore."""

    @property
    def is_steady(self) -> bool:
        return all(timing.typical_pace for timing in (*self.stable, *self.target))

    def pace(self, side: Sequence[RequestTiming]) -> float:
        # Live prompts hold up some of the old pod's steps, which the filler cannot mirror.
        typical = self.live != 0 and self.is_steady
        seconds = fmean((typical and timing.typical_pace) or timing.pace for timing in side)
        return max(seconds, _CLOCK_RESOLUTION)


@dataclass(frozen=True)
class _Benchmark:
    context: VerifyContext
    stable: EngineClient
    workload: BenchmarkRequests
    target_live: int
    most_filler: int

    async def rounds(self) -> list[_Round]:
        settings = self.context.options.benchmark
        planned = max(_FEWEST_PLANNED_ROUNDS, math.ceil(settings.requests / settings.concurrency))
        rounds: list[_Round] = []
        fair: list[_Round] = []
        while len(fair) < planned and len(rounds) < 2 * planned:
            rounds.append(await self.round())
            fair = [round_ for round_ in rounds if not round_.load_fell]
            # A pass counts even from rounds that were unfair to the new pod.
            if 2 * len(rounds) >= planned and speed.is_settled(*_timings(rounds), self.context.thresholds):
                return rounds
        return fair if len(fair) >= speed.FEWEST_ROUNDS else rounds

    async def round(self) -> _Round:
        """The old pod gets only what its traffic leaves of the concurrency. The new one mirrors the rest."""
        target, concurrency = self.context.target, self.context.options.benchmark.concurrency
        live = await running_requests(self.stable)
        inputs = [self.workload.draw() for _ in range(max(1, concurrency - (live or 0)))]
        filler = max(0, min(self.most_filler, (live or 0) - self.target_live))
        loads: list[int] = []

        async def time_side(engine: EngineClient) -> list[RequestTiming]:
            requests = asyncio.ensure_future(together(*(self.workload.time(engine, each) for each in inputs)))
            try:
                while filler and engine is self.stable and not requests.done():
                    await asyncio.wait([requests], timeout=_LOAD_POLL_SECONDS)
                    ours = 0 if requests.done() else len(inputs)
                    loads.append((await running_requests(engine) or 0) - ours)
                return await requests
            finally:
                requests.cancel()
                await asyncio.gather(requests, return_exceptions=True)

        # Whichever side is asked first has a head start.
        sides = random.sample([self.stable, target], 2)
        async with self.workload.filler(target, filler):
            timings = dict(zip(sides, await together(*map(time_side, sides)), strict=True))
        load_fell = bool(loads) and fmean(loads) < 0.9 * (filler + self.target_live) - 1
        return _Round(timings[self.stable], timings[target], live, filler, load_fell)


async def check(context: VerifyContext) -> list[Check]:
    if "Benchmark" in context.options.skip:
        return skipped(LEFT_OUT, TTFT, THROUGHPUT)
    if isinstance(context.stable, Absence):
        return without_old_pod(context.stable, TTFT, THROUGHPUT)
    old, new = await context.stable.discover(), await context.target.discover()
    if old.kind is not new.kind or new.kind is Kind.UNKNOWN:
        return skipped("No request fits both pods.", TTFT, THROUGHPUT)

    generates = new.kind is Kind.GENERATES
    workload = await BenchmarkRequests.fitting(
        [context.stable, context.target], generates=generates, max_tokens=context.options.benchmark.max_tokens
    )
    target_live = await running_requests(context.target) or 0
    # Filler would slow down the clients of a new pod that already serves.
    most_filler = 0 if context.target.endpoint.serving else _MOST_FILLER
    benchmark = _Benchmark(context, context.stable, workload, target_live, most_filler)
    brief = replace(benchmark, workload=replace(workload, max_tokens=2))
    await brief.round()  # The first batch of a size may compile kernels, which the old pod did long ago.
    rounds = await benchmark.rounds()

    gpus = context.stable.endpoint.gpu_model, context.target.endpoint.gpu_model
    conditions = Conditions(
        context.thresholds, *gpus, _advantage(benchmark, rounds), await _handicap(benchmark, rounds)
    )
    throughput = speed.throughput(_timings(rounds)[1], conditions, unit="token" if generates else "text")
    if not generates:
        return [*skipped("The model does not generate text.", TTFT), _noted(context, throughput, rounds)]
    first_token = await _first_token(brief, rounds, conditions)
    return [_noted(context, check, rounds) for check in (first_token, throughput)]


async def _first_token(brief: _Benchmark, rounds: Sequence[_Round], conditions: Conditions) -> Check:
    """In a full batch, a request waits for the filler to end, which the old pod's clients may do sooner."""
    found = speed.first_token(_timings(rounds)[0], conditions)
    if found.result is not Result.FAIL or not any(round_.filler for round_ in rounds):
        return found
    unfilled = _timings(await replace(brief, most_filler=0).rounds())[0]
    if speed.first_token(unfilled, conditions).result is Result.FAIL:
        return found
    handicap = "Without the requests that mirror the old pod's traffic it does not, so it may have queued."
    return speed.first_token(_timings(rounds)[0], replace(conditions, handicap=handicap))


def _timings(rounds: Sequence[_Round]) -> tuple[Timings, Timings]:
    first = Timings(
        stable=[fmean(timing.first for timing in round_.stable) for round_ in rounds],
        target=[fmean(timing.first for timing in round_.target) for round_ in rounds],
    )
    pace = Timings(
        stable=[round_.pace(round_.stable) for round_ in rounds],
        target=[round_.pace(round_.target) for round_ in rounds],
    )
    return first, pace


def _advantage(benchmark: _Benchmark, rounds: Sequence[_Round]) -> str | None:
    if any(round_.live is None for round_ in rounds):
        return "The old pod does not report its load."
    if _mean_live(rounds) - benchmark.target_live > benchmark.most_filler:
        return "The old pod's load was too high to match."
    if fmean(bool(round_.live) and not round_.is_steady for round_ in rounds) > 0.5:
        return "Tokens arrived in bursts, so the time that live prompts cost the old pod is not known."
    return None


async def _handicap(benchmark: _Benchmark, rounds: Sequence[_Round]) -> str | None:
    # One request may be our own, not yet gone from the gauge.
    if benchmark.target_live > _mean_live(rounds) + 1:
        return "The new pod had more traffic than the old one."
    if not benchmark.context.same_model:
        return "The model changed."
    if any(round_.load_fell for round_ in rounds):
        return "The old pod's traffic came in bursts, which could not be matched."
    if await speculates(benchmark.context.target) != await speculates(benchmark.stable):
        return "Only one build speculates, and what that gains shows only on clients' own requests."
    return None


def _noted(context: VerifyContext, check: Check, rounds: Sequence[_Round]) -> Check:
    note = f"Measured on {sum(len(round_.stable) for round_ in rounds)} requests a side"
    if live := round(_mean_live(rounds)):
        note += f", beside {live} of live traffic"
    return context.blaming_node(check.model_copy(update={"message": f"{check.message} {note}."}))


def _mean_live(rounds: Sequence[_Round]) -> float:
    return fmean(round_.live or 0 for round_ in rounds)
