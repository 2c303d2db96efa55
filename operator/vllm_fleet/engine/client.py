"""vLLM's HTTP API on one pod."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum

import aiohttp

from vllm_fleet.engine import replies
from vllm_fleet.engine.endpoint import Endpoint
from vllm_fleet.engine.failures import Broken, EngineError, Refused, Unauthorized
from vllm_fleet.engine.replies import Continuation, Stream, Tokens, TokenScore, Vector
from vllm_fleet.engine.transport import Json, Transport

__all__ = ["Engine", "EngineError", "Kind", "ServedModel"]


class Kind(StrEnum):
    """In the order in which they are tried: an embedding model scores too, and a reranker classifies."""

    GENERATES = "generates"
    EMBEDS = "embeds"
    SCORES = "scores"
    CLASSIFIES = "classifies"
    POOLS = "pools"
    """Any other pooling, such as rewards or a vector for each token."""
    UNKNOWN = "answers no text request"
    """Transcription, for example."""


@dataclass(frozen=True)
class ServedModel:
    name: str
    max_length: int | None
    kind: Kind
    names: frozenset[str]
    """All that clients may ask for: the name, its aliases and LoRA adapters."""


_COMPLETIONS = "/v1/completions"
_CHAT = "/v1/chat/completions"
_POOLING = {
    Kind.EMBEDS: ("/v1/embeddings", "embedding"),
    Kind.SCORES: ("/v1/score", "score"),
    Kind.CLASSIFIES: ("/classify", "probs"),
    Kind.POOLS: ("/pooling", "data"),
}
_QUERY = "What is the capital of France?"
# Left out, these would follow the model's generation config, which usually samples at random.
_GREEDY = {"temperature": 0, "repetition_penalty": 1.0, "presence_penalty": 0, "frequency_penalty": 0}
_WHOLE = ("stop", "length")
_HEALTH_SECONDS = 10


class Engine:
    """Every method raises `EngineError` unless the pod gives a whole, well-formed reply in time."""

    def __init__(self, session: aiohttp.ClientSession, endpoint: Endpoint, *, timeout: float = 120) -> None:
        self.endpoint = endpoint
        self._http = Transport(session, endpoint, timeout)
        self._quick_http = Transport(session, endpoint, _HEALTH_SECONDS)
        self._model: ServedModel | None = None
        self._discovering = asyncio.Lock()

    async def discover(self) -> ServedModel:
        """vLLM does not tell a model's kind, so the first call tries each with a request of a few tokens."""
        async with self._discovering:
            if self._model is None:
                reply = await self._http.json("/v1/models")
                with self._reading("/v1/models"):
                    names = [str(card["id"]) for card in reply["data"]]
                    name, length = names[0], int(reply["data"][0].get("max_model_len") or 0)
                self._model = ServedModel(name, length or None, await self._kind(name), frozenset(names))
            return self._model

    async def exercise(self, prompt: str, max_tokens: int) -> None:
        """One whole request of the kind that the model serves, shortened to fit it."""
        model = await self.discover()
        if model.max_length:
            max_tokens = max(1, min(max_tokens, model.max_length // 4))
        if model.kind is Kind.GENERATES:
            await self.stream(await self.shorten(prompt), max_tokens)
        else:
            await self.pool([await self.shorten(prompt)])

    async def shorten(self, text: str, limit: int | None = None) -> str:
        """The start of a text, within `limit` tokens and half of the model's length."""
        model = await self.discover()
        room = min(limit or len(text.encode()), (model.max_length or 2**31) // 2)
        # No token is shorter than a byte, so a short text needs no request.
        while len(text.encode()) > room and (count := len(await self.tokenize(text))) > room:
            text = text[: len(text) * room // (count + 1)]
        return text

    async def stream(self, prompt: str, max_tokens: int, *, chat: bool = False) -> Stream:
        """Generate exactly `max_tokens`, so that two builds do equal work whatever they say."""
        path = _CHAT if chat else _COMPLETIONS
        body = await self._about(prompt, chat=chat) | _GREEDY | {"max_tokens": max_tokens, "ignore_eos": True}
        events = await self._http.events(
            path, body | {"stream": True, "stream_options": {"include_usage": True}}
        )
        with self._reading(path):
            stream = replies.stream(events)
        if stream.finish_reason not in _WHOLE:
            reason = f"finish reason: {stream.finish_reason!s:.20}"
            raise Broken(self.endpoint.name, f"cut a stream from {path}", reason)
        return stream

    async def tokenize(self, text: str, *, chat: bool = False) -> Tokens:
        reply = await self._http.json("/tokenize", await self._about(text, chat=chat))
        with self._reading("/tokenize"):
            return tuple(map(int, reply["tokens"]))

    async def continue_greedily(self, prompt: Tokens, max_tokens: int) -> Continuation:
        body = {
            "max_tokens": max_tokens,
            "ignore_eos": True,
            "logprobs": 0,
            "return_tokens_as_token_ids": True,
        }
        reply = await self._http.json(_COMPLETIONS, await self._about(prompt) | _GREEDY | body)
        with self._reading(_COMPLETIONS):
            continuation = replies.continuation(reply)
        if continuation is None:
            raise Refused(self.endpoint.name, "returns no logprobs")
        return continuation

    async def score_tokens(self, tokens: Tokens) -> list[TokenScore]:
        """How likely the model finds each token after the first."""
        # Zero asks for the prompt's own tokens alone, which even --max-logprobs 0 allows.
        body = {"max_tokens": 1, "prompt_logprobs": 0}
        reply = await self._http.json(_COMPLETIONS, await self._about(tokens) | _GREEDY | body)
        with self._reading(_COMPLETIONS):
            scores = replies.token_scores(reply, tokens)
        if scores is None:
            raise Refused(self.endpoint.name, "returns no prompt logprobs")
        return scores

    async def pool(self, texts: Sequence[str]) -> list[Vector]:
        """Each text's embedding, its class probabilities, or its relevance to a fixed query."""
        model = await self.discover()
        if model.kind not in _POOLING:
            raise Refused(self.endpoint.name, f"serves a model that {model.kind}")
        return await self._pool(model.name, model.kind, texts)

    async def metrics_page(self) -> str:
        return await self._quick_http.text("/metrics")

    async def health(self) -> None:
        await self._quick_http.text("/health")

    async def accepts_key(self) -> bool:
        """Costs the engine no work. Any failure other than a refused key is raised."""
        try:
            await self._quick_http.json("/v1/models")
        except Unauthorized:
            return False
        return True

    async def _kind(self, name: str) -> Kind:
        with suppress(Refused):
            await self._http.json(_COMPLETIONS, {"model": name, "prompt": "Hello", "max_tokens": 1} | _GREEDY)
            return Kind.GENERATES
        for kind in _POOLING:
            with suppress(Refused):
                await self._pool(name, kind, ["Hello"])
                return kind
        return Kind.UNKNOWN

    async def _pool(self, name: str, kind: Kind, texts: Sequence[str]) -> list[Vector]:
        path, field = _POOLING[kind]
        inputs = {"text_1": _QUERY, "text_2": texts} if kind is Kind.SCORES else {"input": texts}
        reply = await self._http.json(path, {"model": name, **inputs})
        with self._reading(path):
            return replies.pooled(reply, field, len(texts))

    async def _about(self, prompt: str | Tokens, *, chat: bool = False) -> Json:
        given: Json = {"messages": [{"role": "user", "content": prompt}]} if chat else {"prompt": prompt}
        return {"model": (await self.discover()).name} | given

    @contextmanager
    def _reading(self, path: str) -> Iterator[None]:
        try:
            yield
        except replies.MALFORMED:
            raise Broken(self.endpoint.name, f"sent a malformed reply, or NaN, from {path}") from None
