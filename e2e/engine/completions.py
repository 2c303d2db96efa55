"""/v1/completions and /v1/chat/completions."""

import asyncio
import secrets
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from e2e.engine import inputs
from e2e.engine.asgi import ApiError, Json, Response, event, json_response
from e2e.engine.choices import Choices, Scored, prompt_logprobs
from e2e.engine.core import Engine
from e2e.engine.generation import Generation, Output
from e2e.engine.knobs import ErrorKind, Fault, Task


async def complete_text(engine: Engine, body: Json) -> Response:
    return await _Completion(engine, body, chat=False).respond()


async def complete_chat(engine: Engine, body: Json) -> Response:
    return await _Completion(engine, body, chat=True).respond()


class _Completion:
    def __init__(self, engine: Engine, body: Json, *, chat: bool) -> None:
        if engine.config.task is not Task.GENERATE:
            raise ApiError(400, f"The model does not support {'Chat ' if chat else ''}Completions API")
        self._engine = engine
        self._body = body
        self._chat = chat
        self._streamed = bool(body.get("stream"))
        if body.get("stream_options") and not self._streamed:
            raise ApiError(400, "Stream options can only be defined when `stream=True`.", "stream_options")
        self._head = {
            "id": f"{'chatcmpl' if chat else 'cmpl'}-{secrets.token_hex(8)}",
            "object": f"chat.completion{'.chunk' if self._streamed else ''}" if chat else "text_completion",
            "created": int(time.time()),
            "model": engine.served_name(body),
        }
        chat_logprobs = (self._logprob_count("top_logprobs") or 0) if body.get("logprobs") else None
        self._choices = Choices(
            logprobs=chat_logprobs if chat else self._logprob_count("logprobs"),
            with_token_ids=bool(body.get("return_token_ids")),
            tokens_as_ids=bool(body.get("return_tokens_as_token_ids")),
            tool=inputs.tool(body, may_choose=engine.config.flags.enable_auto_tool_choice) if chat else None,
        )
        self._prompt_logprobs = self._logprob_count("prompt_logprobs")
        if self._prompt_logprobs and self._streamed:
            raise ApiError(400, "`prompt_logprobs` are not available when `stream=True`.", "prompt_logprobs")
        prompts = [inputs.conversation(body)] if chat else inputs.prompts(body, "prompt")
        self._guard_fast_prefill()
        self._generations = [self._accept(prompt) for prompt in prompts]
        if self._generations[0].error is ErrorKind.NO_TOOL_CALL:
            self._choices = replace(self._choices, tool=None)

    async def respond(self) -> Response:
        if self._streamed:
            return Response(self._events(), "text/event-stream; charset=utf-8")
        results = await asyncio.gather(*map(self._engine.complete, self._generations))
        choices = [self._choice(index, outputs, first=True) for index, outputs in enumerate(results)]
        reply = self._head | {
            "choices": choices,
            "service_tier": None,
            "system_fingerprint": self._engine.config.fingerprint,
            "usage": self._usage() | {"prompt_tokens_details": None, "completion_tokens_details": None},
            "kv_transfer_params": None,
            "ec_transfer_params": None,
            "metrics": None,
        }
        for choice, generation in zip(choices, self._generations, strict=True):
            # A chat has one prompt, and reports on it beside the choices.
            (reply if self._chat else choice).update(self._about_prompt(generation.prompt))
            choice["routed_experts"] = None
        return json_response(reply)

    async def _events(self) -> AsyncGenerator[bytes, None]:
        with_usage = (self._body.get("stream_options") or {}).get("include_usage")
        fingerprint = {"system_fingerprint": self._engine.config.fingerprint}
        try:
            for index, generation in enumerate(self._generations):
                async with aclosing(self._chunks(index, generation)) as chunks:
                    async for chunk in chunks:
                        is_last = chunk["choices"][0]["finish_reason"] and not with_usage
                        yield event(chunk | fingerprint if is_last else chunk)
            if with_usage:
                yield event(self._head | {"choices": [], "usage": self._usage()} | fingerprint)
        except ApiError as error:
            if generation.error is ErrorKind.CUT:
                return
            yield event(error.body)  # The status line has long said 200.
        yield b"data: [DONE]\n\n"

    async def _chunks(self, index: int, generation: Generation) -> AsyncGenerator[Json, None]:
        first = True
        async with aclosing(self._engine.generate(generation)) as steps:
            async for outputs in steps:
                choice = self._choice(index, outputs, first=first)
                if not self._chat:
                    choice["prompt_token_ids"] = self._token_ids(generation.prompt) if first else None
                elif first:
                    role = {"role": "assistant", "content": ""}
                    opening = {"index": index, "delta": role, "logprobs": None, "finish_reason": None}
                    prompt = {"prompt_token_ids": self._token_ids(generation.prompt)}
                    yield self._head | {"choices": [opening]} | prompt
                yield self._head | {"choices": [choice]}
                first = False

    def _accept(self, prompt: list[int]) -> Generation:
        room = max(1, self._engine.config.max_model_len - len(prompt))
        sampling = inputs.sampling(self._body, room if self._chat else min(16, room))
        name = self._body.get("model") or ""
        return self._engine.accept(prompt, sampling, name, inputs.features(self._body))

    def _guard_fast_prefill(self) -> None:
        """vLLM's guard lets 0 through, and up to 0.33.0 an assertion then ends the engine."""
        config, count = self._engine.config, self._prompt_logprobs
        if count is None and self._body.get("echo"):
            count = self._choices.logprobs
        if count is None or not config.flags.kv_sharing_fast_prefill:
            return
        message = "--kv-sharing-fast-prefill produces incorrect logprobs for prompt tokens"
        if count:
            raise ApiError(400, f"{message}, please disable it when the requests need prompt logprobs")
        if config.build.release <= (0, 33, 0):
            self._engine.crash(f"AssertionError: {message}")

    def _choice(self, index: int, outputs: list[Output], *, first: bool) -> Json:
        if self._chat:
            return self._choices.chat(index, outputs, streamed=self._streamed)
        echoed = self._score(self._generations[index].prompt) if first and self._body.get("echo") else []
        return self._choices.text(index, outputs, echoed)

    def _about_prompt(self, prompt: list[int]) -> Json:
        count = self._prompt_logprobs
        return {
            "prompt_logprobs": None if count is None else prompt_logprobs(self._score(prompt), count),
            "prompt_token_ids": self._token_ids(prompt),
        }

    def _score(self, prompt: list[int]) -> list[Scored]:
        model, batch = self._generations[0].model, len(self._engine.scheduler.running) + 1
        if self._engine.config.flags.kv_sharing_fast_prefill:
            model = replace(model, fault=Fault.GARBAGE)
        return [(token, model.prefill(prompt[:at], batch) if at else None) for at, token in enumerate(prompt)]

    def _token_ids(self, tokens: list[int]) -> list[int] | None:
        return tokens if self._choices.with_token_ids else None

    def _logprob_count(self, name: str) -> int | None:
        count, limit = inputs.number(self._body, name, int, 0), self._engine.config.flags.max_logprobs
        if count is not None and self._engine.config.fault is Fault.NO_LOGPROBS:
            raise ApiError(400, f"{name} is not supported by this backend.", name)
        if count and count > limit:
            raise ApiError(
                400, f"Requested {name} of {count}, which is greater than max allowed: {limit}", name
            )
        return count

    def _usage(self) -> Json:
        prompt = sum(len(generation.prompt) for generation in self._generations)
        generated = sum(generation.generated for generation in self._generations)
        return {"prompt_tokens": prompt, "total_tokens": prompt + generated, "completion_tokens": generated}
