"""Continuous batching: each step gives every running request one token, or several with speculation."""

import asyncio
import random
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from e2e.engine.config import Config
from e2e.engine.generation import Generation
from e2e.engine.knobs import Fault
from e2e.engine.metrics import Metrics
from e2e.engine.prefix_cache import PrefixCache

ENGINE_DEAD = "EngineCore encountered an issue. See stack trace (above) for the root cause."

# As shares of the time that a lone request takes per token.
_COST_PER_NEIGHBOUR = 0.03
_COST_PER_PROMPT_TOKEN = 0.005
_COST_PER_DRAFT_TOKEN = 0.4
_JITTER = 0.05

_HUNG_STEP_SECONDS = 1.0


def step_seconds(config: Config, running: Sequence[Generation], prefill_tokens: int) -> float:
    batch = len(running)
    decodes = any(generation.generated for generation in running)  # A prompt alone has no drafts to check.
    drafting = _COST_PER_DRAFT_TOKEN * config.flags.speculative_tokens if decodes else 0
    work = 1 + drafting + _COST_PER_NEIGHBOUR * (batch - 1) + _COST_PER_PROMPT_TOKEN * prefill_tokens
    return work * config.token_seconds


class Scheduler:
    def __init__(self, config: Config, metrics: Metrics) -> None:
        self.running: list[Generation] = []
        self.waiting: deque[Generation] = deque()
        self.accepting = True
        self._stuck: list[Generation] = []
        self._config = config
        self._metrics = metrics
        self._random = random.Random(config.knobs.seed)
        caches = config.flags.enable_prefix_caching and config.fault is not Fault.NO_PREFIX_CACHE
        self._prefixes = PrefixCache(config.kv_tokens if caches else 0)
        self._steps: asyncio.Task[None] | None = None
        # When the last step was due to end. Latencies are read from this clock, not from the wall's, so
        # that a busy test machine does not make a healthy build look slow.
        self._clock = 0.0

    @property
    def cached_tokens(self) -> int:
        return sum(len(generation.tokens) for generation in self.running)

    @contextmanager
    def scheduled(self, generation: Generation) -> Iterator[None]:
        """Work on a request for as long as somebody waits for it."""
        generation.arrived_at = asyncio.get_running_loop().time()
        (self._stuck if generation.is_stuck else self.waiting).append(generation)
        if self._steps is None or self._steps.done():
            self._steps = asyncio.create_task(self._step_until_idle())
        try:
            yield
        finally:
            for queue in (self.running, self.waiting, self._stuck):
                if generation in queue:
                    queue.remove(generation)

    async def shut_down(self, timeout: float) -> None:
        """Refuse new requests, and cut those that have not finished after `timeout` seconds."""
        self.accepting = False
        if self._steps and timeout:
            await asyncio.wait([self._steps], timeout=timeout)
        self.abort()

    def abort(self) -> None:
        self.accepting = False
        for queue in (self.running, self.waiting, self._stuck):
            for generation in queue:
                generation.fail(ENGINE_DEAD)
            queue.clear()

    async def _step_until_idle(self) -> None:
        while self.running or self.waiting:
            if not self.running:
                self._clock = max(self._clock, self.waiting[0].arrived_at)
            self._preempt()
            prefill_tokens = self._admit()
            seconds = step_seconds(self._config, self.running, prefill_tokens)
            hangs = self._config.fault is Fault.HANG
            self._clock += _HUNG_STEP_SECONDS if hangs else seconds * self._jitter()
            await asyncio.sleep(self._clock - asyncio.get_running_loop().time())
            if not hangs:
                self._decode()

    def _jitter(self) -> float:
        return self._random.uniform(1 - _JITTER, 1 + _JITTER)

    def _preempt(self) -> None:
        while len(self.running) > 1 and self.cached_tokens > self._config.kv_tokens:
            self.waiting.appendleft(self.running.pop())
            self._metrics.preempted()

    def _admit(self) -> int:
        """Start the requests that fit, and return how many tokens they need prefilled."""
        prefill_tokens = 0
        while self.waiting and self._fits(self.waiting[0]):
            generation = self.waiting.popleft()
            if generation.scheduled_at is None:
                generation.scheduled_at = self._clock
                found = self._prefixes.add(generation.model.name, generation.prompt)
                self._metrics.looked_up(len(generation.prompt), found)
                prefill_tokens -= found
            self.running.append(generation)
            prefill_tokens += len(generation.tokens)
        return prefill_tokens

    def _fits(self, generation: Generation) -> bool:
        return (
            generation.arrived_at <= self._clock
            and len(self.running) < self._config.flags.max_num_seqs
            and self.cached_tokens + len(generation.tokens) <= self._config.kv_tokens
        )

    def _decode(self) -> None:
        batch = list(self.running)
        for generation in batch:
            before = generation.generated
            finish_reason = generation.advance(len(batch), 1 + (self._accepted_drafts() if before else 0))
            if generation.generated > before:
                self._record_step(generation, generation.generated - before)
            if finish_reason:
                self.running.remove(generation)
                self._metrics.finished(generation, finish_reason)
            elif generation.is_stuck:
                self.running.remove(generation)
                self._stuck.append(generation)

    def _accepted_drafts(self) -> int:
        drafts, acceptance = self._config.flags.speculative_tokens, self._config.knobs.acceptance
        return next((at for at in range(drafts) if self._random.random() >= acceptance), drafts)

    def _record_step(self, generation: Generation, tokens: int) -> None:
        if generation.generated == 1:
            generation.first_token_at = self._clock
            self._metrics.first_token(self._clock - generation.arrived_at, len(generation.prompt))
        else:
            self._metrics.next_step(self._clock - generation.last_token_at, tokens)
        generation.last_token_at = self._clock
