"""Requests of our own, for an analysis that clients give too little to judge by."""

import asyncio
import random
from collections import Counter
from collections.abc import Sequence

import aiohttp

from vllm_fleet.clients.vllm.client import EngineClient, Kind
from vllm_fleet.clients.vllm.endpoint import Endpoint
from vllm_fleet.clients.vllm.failures import Broken, EngineError, Hung
from vllm_fleet.rollout.analysis.from_metrics import SYNTHETIC_TOKENS

_MAX_IN_FLIGHT = 16  # On each side.
_MAX_PODS = 4
_WORDS = ("river", "stone", "market", "winter", "letter", "garden", "engine", "island", "window", "story")


class SyntheticTraffic:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session
        self._tasks: set[asyncio.Task[None]] = set()
        self._random = random.Random()
        self._sent = 0
        self._engines: dict[str, EngineClient] = {}
        self._in_flight: Counter[int] = Counter()
        self._answered: Counter[str] = Counter()
        self._failed: Counter[str] = Counter()

    def send(self, stable: Sequence[Endpoint], target: Sequence[Endpoint]) -> None:
        """The same prompt to each side, spread over as many pods on one as on the other."""
        sides = [sorted(side, key=lambda pod: pod.name) for side in (stable, target) if side]
        width = min([_MAX_PODS, *map(len, sides)])
        self._sent += 1
        # A random beginning keeps the old pods' warm prefix cache from helping them.
        words = self._random.choices(_WORDS, k=self._random.randint(8, 40))
        prompt = f"{self._random.getrandbits(32)} {' '.join(words)}"
        for index, side in enumerate(sides):
            if self._in_flight[index] < _MAX_IN_FLIGHT:
                self._in_flight[index] += 1
                task = asyncio.create_task(self._request(index, side[self._sent % width], prompt))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def collect(self, pod: str) -> tuple[int, int]:
        """How many requests the pod has answered since the last call, and how many of them it failed."""
        return self._answered.pop(pod, 0), self._failed.pop(pod, 0)

    def forget_all_but(self, pods: Sequence[Endpoint]) -> None:
        present = set(pods)
        self._engines = {name: engine for name, engine in self._engines.items() if engine.endpoint in present}

    async def _request(self, side: int, pod: Endpoint, prompt: str) -> None:
        is_new = pod.name not in self._engines
        engine = self._engines.setdefault(pod.name, EngineClient(self._session, pod))
        try:
            if (await engine.discover()).kind is not Kind.UNKNOWN:
                self._answered[pod.name] += is_new  # Discovery makes one request that succeeds.
                await engine.exercise(prompt, SYNTHETIC_TOKENS)
                self._answered[pod.name] += 1
        except EngineError as error:
            # Only what the pod counts too may be taken off its counters. A hang shows in its gauges.
            if isinstance(error, Broken) and not isinstance(error, Hung):
                self._answered[pod.name] += 1
                self._failed[pod.name] += 1
        finally:
            self._in_flight[side] -= 1
