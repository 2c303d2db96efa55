"""The benchmark's requests."""

import asyncio
import random
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, median

from vllm_fleet.clients.vllm.client import EngineClient, Kind

_WORDS = "the of and to in time day year way world city river house road water light night people story book"
_PROMPT_WORDS = 64
_TEXTS_PER_REQUEST = 8
_FILLER_WORDS = 8
# About 2 MB of JSON: far below the limit on a reply, and quick to parse.
_VALUES_PER_REPLY = 100_000


@dataclass(frozen=True)
class RequestTiming:
    first: float
    """Seconds to the first token, or to the whole reply of a pooling model."""
    pace: float
    """Seconds for each further token, or for each text."""
    typical_pace: float | None
    """The same, without the steps that other requests' prompts held up. None if tokens came in bursts."""


@dataclass(frozen=True)
class BenchmarkRequests:
    generates: bool
    words: int
    max_tokens: int
    texts: int

    @classmethod
    async def fitting(
        cls, engines: Sequence[EngineClient], *, generates: bool, max_tokens: int
    ) -> "BenchmarkRequests":
        room = min([(await engine.discover()).max_length or 2**31 for engine in engines])
        wanted = _PROMPT_WORDS * (1 if generates else _TEXTS_PER_REQUEST)
        tokens = min([await tokens_per_request(engine, wanted) for engine in engines])
        words = max(1, min(_PROMPT_WORDS, room // 4, tokens))
        texts = 1 if generates else min(_TEXTS_PER_REQUEST, tokens // words)
        return cls(generates, words, max(2, min(max_tokens, room // 2)), texts)

    def draw(self) -> list[str]:
        """The input of one request. It is new each time, so that no prefix cache holds it."""
        return [random_text(self.words) for _ in range(self.texts)]

    async def time(self, engine: EngineClient, texts: Sequence[str]) -> RequestTiming:
        if not self.generates:
            clock = asyncio.get_running_loop().time
            started = clock()
            await engine.pool(texts)
            seconds = clock() - started
            return RequestTiming(seconds, seconds / len(texts), seconds / len(texts))
        stream = await engine.stream(texts[0], self.max_tokens)
        first, last = stream.arrivals[0], stream.arrivals[-1]
        gaps = [later - earlier for earlier, later in pairwise(stream.arrivals)] or [last]
        # Speculative decoding puts several tokens in a chunk.
        tokens_per_chunk = max(1, stream.tokens - 1) / len(gaps)
        typical = median(gaps) / tokens_per_chunk if _are_steady(gaps) else None
        return RequestTiming(first, fmean(gaps) / tokens_per_chunk, typical)

    @asynccontextmanager
    async def filler(self, engine: EngineClient, count: int) -> AsyncIterator[None]:
        """Keeps `count` more requests in the engine's batch."""

        async def keep_busy() -> None:
            while True:
                await engine.exercise(random_text(_FILLER_WORDS), 2 * self.max_tokens)

        tasks = [asyncio.create_task(keep_busy()) for _ in range(count)]
        try:
            if tasks:  # This one queues behind them, and so returns once they are all under way.
                await engine.exercise(random_text(_FILLER_WORDS), 2)
            yield
            for task in tasks:
                if task.done():
                    task.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        if tasks:  # Their last step is still under way, and would hold up the next round's first token.
            await engine.exercise(random_text(_FILLER_WORDS), 2)


async def tokens_per_request(engine: EngineClient, wanted: int) -> int:
    """Fewer than `wanted` for a model that returns a long vector for each token."""
    if (await engine.discover()).kind not in (Kind.EMBEDS, Kind.POOLS):
        return wanted
    short, longer = await engine.pool(["the", "the the"])
    values_per_token = len(longer) - len(short)
    return max(_FILLER_WORDS, min(wanted, _VALUES_PER_REPLY // max(1, values_per_token)))


def _are_steady(gaps: Sequence[float]) -> bool:
    """A reader that is short of CPU gets several chunks at once, and the median gap then means nothing."""
    bunched = fmean(gaps) / 10
    return fmean(gap <= bunched for gap in gaps) <= 0.1


def random_text(words: int) -> str:
    return " ".join(random.choices(_WORDS.split(), k=words))
