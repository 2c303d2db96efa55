"""One request on its way through the engine."""

import asyncio
import math
import random
from collections.abc import AsyncIterator
from dataclasses import dataclass

from e2e.engine.knobs import ErrorKind
from e2e.engine.model import Model, Prediction
from e2e.engine.tokenizer import END

_IN_MID_GENERATION = (ErrorKind.MIDWAY, ErrorKind.CUT, ErrorKind.STALL)


class GenerationError(Exception):
    """The engine gave up on a request."""


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    min_tokens: int = 0
    ignore_eos: bool = False
    temperature: float = 0.0
    seed: int | None = None


@dataclass(frozen=True)
class Output:
    token: int
    prediction: Prediction
    finish_reason: str | None


class Generation:
    def __init__(
        self, prompt: list[int], sampling: Sampling, model: Model, error: ErrorKind | None = None
    ) -> None:
        self.prompt = prompt
        self.tokens = list(prompt)
        self.model = model
        self.error = error
        self.arrived_at = self.first_token_at = self.last_token_at = 0.0
        self.scheduled_at: float | None = None
        self.sampling = sampling
        self._breaks_after = min(2, sampling.max_tokens - 1) if error in _IN_MID_GENERATION else None
        self._random = random.Random(sampling.seed)
        self._steps: asyncio.Queue[list[Output] | GenerationError] = asyncio.Queue()

    @property
    def generated(self) -> int:
        return len(self.tokens) - len(self.prompt)

    @property
    def is_stuck(self) -> bool:
        return self.error is ErrorKind.HANG or (
            self.error is ErrorKind.STALL and self.generated == self._breaks_after
        )

    def advance(self, batch: int, count: int) -> str | None:
        """Sample up to `count` tokens, and return the finish reason if that was the end."""
        if self.generated == self._breaks_after:
            self.fail("Internal server error")
            return "abort" if self.error is ErrorKind.CUT else "error"
        outputs = [self._next(batch)]
        while len(outputs) < count and not outputs[-1].finish_reason and self.generated != self._breaks_after:
            outputs.append(self._next(batch))
        self._steps.put_nowait(outputs)
        return outputs[-1].finish_reason

    def fail(self, message: str) -> None:
        self._steps.put_nowait(GenerationError(message))

    async def steps(self) -> AsyncIterator[list[Output]]:
        while True:
            outputs = await self._steps.get()
            if isinstance(outputs, GenerationError):
                raise outputs
            yield outputs
            if outputs[-1].finish_reason:
                return

    def _next(self, batch: int) -> Output:
        # The first token comes out of the prompt's own pass.
        prediction = (self.model.decode if self.generated else self.model.prefill)(self.tokens, batch)
        token = END if self.error is ErrorKind.EMPTY else self._sample(prediction)
        self.tokens.append(token)
        reason = None
        if token == END and not self.sampling.ignore_eos:
            reason = "stop"
        elif self.generated >= self.sampling.max_tokens:
            reason = "length"
        return Output(token, prediction, reason)

    def _sample(self, prediction: Prediction) -> int:
        may_end = self.generated >= self.sampling.min_tokens and self._breaks_after is None
        tokens = [token for token in prediction.likely if may_end or token != END]
        temperature = self.sampling.temperature
        if temperature == 0:
            return tokens[0]
        best = prediction.likely[tokens[0]]
        weights = [math.exp((prediction.likely[token] - best) / temperature) for token in tokens]
        return self._random.choices(tokens, weights)[0]
