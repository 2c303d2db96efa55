"""The loaded engine, as the API's handlers see it."""

import asyncio
import random
from collections.abc import AsyncGenerator, Collection
from contextlib import suppress
from dataclasses import replace

from e2e.engine.asgi import ApiError, Json
from e2e.engine.config import Config
from e2e.engine.errors import Errors
from e2e.engine.generation import Generation, GenerationError, Output, Sampling
from e2e.engine.knobs import ErrorKind, Fault, Feature
from e2e.engine.machine import GpuFault
from e2e.engine.metrics import Metrics
from e2e.engine.model import Model
from e2e.engine.scheduler import ENGINE_DEAD, Scheduler

_CUDA_ERROR = "torch.AcceleratorError: CUDA error: "


class Engine:
    """It keeps time by the running event loop, so it works on a virtual clock too."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.metrics = Metrics(config)
        self.scheduler = Scheduler(config, self.metrics)
        self.died = asyncio.Event()
        """Set when the engine's core has crashed. The process then ends."""
        self.cause_of_death = ""
        self.errors = Errors(config.knobs)
        self._seeds = random.Random(config.knobs.seed)
        with suppress(RuntimeError):  # A server starts the clock once it has a loop.
            self.errors.start()

    def served_name(self, body: Json) -> str:
        name = body.get("model") or self.config.served_names[0]
        if name not in (*self.config.served_names, *self.config.adapters):
            raise ApiError(404, f"The model `{name}` does not exist.", "model")
        return name if name in self.config.adapters else self.config.served_names[0]

    def model(self, name: str = "") -> Model:
        """The weights behind a served name."""
        config = self.config
        fault = config.fault if config.knobs.fault_model in ("", name) else Fault.NONE
        adapter = "" if fault is Fault.NO_LORA else config.adapters.get(name, "")
        return Model(config.flags.model + adapter, config.numerics, fault)

    def accept(
        self, prompt: list[int], sampling: Sampling, name: str = "", features: Collection[Feature] = ()
    ) -> Generation:
        """Raise the errors that precede a reply's headers."""
        limit = self.config.max_model_len
        if len(prompt) + sampling.max_tokens > limit:
            message = (
                f"This model's maximum context length is {limit} tokens. However, you requested "
                f"{sampling.max_tokens} output tokens and your prompt contains {len(prompt)} input tokens."
            )
            raise ApiError(400, message, "input_tokens")
        if not self.scheduler.accepting:
            raise ApiError(500, ENGINE_DEAD)
        error = self.errors.draw(prompt, name or self.config.served_names[0], features)
        if error is ErrorKind.REJECT:
            raise ApiError(400, "Conversation roles must alternate user/assistant/user/assistant/...")
        if error is ErrorKind.INTERNAL:
            raise ApiError(500, "Internal server error")
        if sampling.seed is None:
            sampling = replace(sampling, seed=self._seeds.getrandbits(32))
        return Generation(prompt, sampling, self.model(name), error)

    async def generate(self, generation: Generation) -> AsyncGenerator[list[Output], None]:
        """The tokens of each step."""
        if generation.error is ErrorKind.CRASH:
            self.crash(_CUDA_ERROR + "an illegal memory access was encountered")
        elif self.config.gpu and self.config.gpu.fault == GpuFault.ECC:
            self.crash(_CUDA_ERROR + "uncorrectable ECC error encountered")
        if not self.scheduler.accepting:
            raise ApiError(500, ENGINE_DEAD)
        with self.scheduler.scheduled(generation):
            try:
                async for outputs in generation.steps():
                    yield outputs
            except GenerationError as error:
                raise ApiError(500, str(error)) from error

    async def complete(self, generation: Generation) -> list[Output]:
        return [output async for outputs in self.generate(generation) for output in outputs]

    def crash(self, cause: str) -> None:
        self.cause_of_death = self.cause_of_death or cause
        self.scheduler.abort()
        self.died.set()
