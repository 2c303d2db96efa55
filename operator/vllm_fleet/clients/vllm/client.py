"""vLLM's HTTP API on one pod.

Nothing here asks for a prompt's logprobs, by `prompt_logprobs` or by `echo`. They take GPU memory that vLLM
has not reserved, and they can end an engine that has --kv-sharing-fast-prefill or that only decodes.
"""

import asyncio
import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum

import aiohttp

from vllm_fleet.clients.vllm import replies
from vllm_fleet.clients.vllm.endpoint import Endpoint
from vllm_fleet.clients.vllm.failures import Broken, EngineError, KeyRefused, Malformed, Refused
from vllm_fleet.clients.vllm.replies import Continuation, Stream, Tokens, Vector
from vllm_fleet.clients.vllm.transport import EngineTransport, Json
from vllm_fleet.rollout.comparisons.failed_requests import RequestCounts

__all__ = ["EngineClient", "EngineError", "Kind", "ServedModel"]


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
    names: tuple[str, ...]
    """All that clients may ask for: the name, its aliases and LoRA adapters."""
    adapters: Mapping[str, str] = field(default_factory=dict)
    """The path of each LoRA adapter."""


MODELS = "/v1/models"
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


class EngineClient:
    """Every method raises `EngineError` unless the pod gives a whole, well-formed reply in time."""

    def __init__(
        self,
        session: aiohttp.ClientSession,
        endpoint: Endpoint,
        *,
        timeout: float = 120,
        attempts: int = 1,
    ) -> None:
        self.endpoint = endpoint
        self._http = EngineTransport(session, endpoint, timeout, attempts=attempts)
        self._quick_http = EngineTransport(session, endpoint, _HEALTH_SECONDS)
        self._model: ServedModel | None = None
        self._discovering = asyncio.Lock()
        self._refuses_logprobs = False

    @property
    def tally(self) -> RequestCounts:
        return RequestCounts(self._http.answered + self._http.failed_at_first, self._http.failed_at_first)

    async def discover(self, expected: Kind | None = None) -> ServedModel:
        """vLLM does not tell a model's kind, so the first call tries each with a request of a few tokens.

        `expected` is tried first, since a release may give a model a route that it did not have.
        """
        async with self._discovering:
            if self._model is None:
                reply = await self._http.json(MODELS)
                with self._reading(MODELS):
                    cards = reply["data"]
                    names = tuple(str(card["id"]) for card in cards)
                    name, length = names[0], int(cards[0].get("max_model_len") or 0)
                    adapters = {
                        str(card["id"]): str(card.get("root")) for card in cards if card.get("parent")
                    }
                kind = await self._kind(name, expected)
                self._model = ServedModel(name, length or None, kind, names, adapters)
            return self._model

    async def named(self, name: str) -> "EngineClient":
        """The same pod, asked for an alias or an adapter."""
        model = await self.discover()
        engine = copy.copy(self)
        engine._model = replace(model, name=name)
        return engine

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
        about = await self._about(text, chat=chat)
        try:
            reply = await self._http.json("/tokenize", about)
        except Refused:
            if chat or not (tokens := await self._tokenize_by_completion(about)):
                raise
            return tokens
        with self._reading("/tokenize"):
            return tuple(map(int, reply["tokens"]))

    async def continue_greedily(self, prompt: str | Tokens, max_tokens: int) -> Continuation:
        """With the logprobs of its tokens, unless the engine refuses them."""
        body = await self._about(prompt) | _GREEDY | {"max_tokens": max_tokens, "ignore_eos": True}
        if not self._refuses_logprobs:
            with suppress(Refused):
                # Zero asks for the chosen tokens alone, which even --max-logprobs 0 allows.
                return await self._continue(body | {"logprobs": 0, "return_tokens_as_token_ids": True})
        continuation = await self._continue(body | {"return_token_ids": True})
        self._refuses_logprobs = True
        return continuation

    async def pool(self, texts: Sequence[str]) -> list[Vector]:
        """Each text's embedding, its class probabilities, or its relevance to a fixed query."""
        model = await self.discover()
        if model.kind not in _POOLING:
            raise Refused(self.endpoint.name, f"serves a model that {model.kind}")
        return await self._pool(model.name, model.kind, texts)

    async def relevance(self, query: str, texts: Sequence[str]) -> list[float]:
        scores = await self._pool((await self.discover()).name, Kind.SCORES, texts, query)
        return [score[0] for score in scores]

    async def offers(self, kind: Kind) -> bool:
        return await self._offers((await self.discover()).name, kind)

    async def metrics_page(self) -> str:
        return await self._quick_http.text("/metrics")

    async def health(self) -> None:
        await self._quick_http.text("/health")

    async def accepts_key(self) -> bool:
        """Costs the engine no work. Any failure other than a refused key is raised."""
        try:
            await self._quick_http.json(MODELS)
        except KeyRefused:
            return False
        return True

    async def _kind(self, name: str, expected: Kind | None) -> Kind:
        for kind in sorted(Kind, key=lambda kind: kind is not expected):
            if await self._offers(name, kind):
                return kind
        return Kind.UNKNOWN

    async def _offers(self, name: str, kind: Kind) -> bool:
        try:
            if kind is Kind.GENERATES:
                body = {"model": name, "prompt": "Hello", "max_tokens": 1}
                await self._http.json(_COMPLETIONS, body | _GREEDY)
            elif kind in _POOLING:
                await self._pool(name, kind, ["Hello"])
        except Refused:
            return False
        return kind is not Kind.UNKNOWN

    async def _tokenize_by_completion(self, about: Json) -> Tokens:
        reply = await self._http.json(_COMPLETIONS, about | {"max_tokens": 1, "return_token_ids": True})
        with self._reading(_COMPLETIONS):
            return tuple(map(int, reply["choices"][0].get("prompt_token_ids") or ()))

    async def _continue(self, body: Json) -> Continuation:
        reply = await self._http.json(_COMPLETIONS, body)
        with self._reading(_COMPLETIONS):
            continuation = replies.continuation(reply)
        if continuation.tokens:
            return continuation
        # Before 0.10.2, vLLM names tokens only in its logprobs.
        about = await self._about(continuation.text) | {"add_special_tokens": False}
        reply = await self._http.json("/tokenize", about)
        with self._reading("/tokenize"):
            if not (tokens := tuple(map(int, reply["tokens"]))):
                raise ValueError("at least one token")
        return replace(continuation, tokens=tokens)

    async def _pool(self, name: str, kind: Kind, texts: Sequence[str], query: str = _QUERY) -> list[Vector]:
        path, field = _POOLING[kind]
        inputs = {"text_1": query, "text_2": texts} if kind is Kind.SCORES else {"input": texts}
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
            raise Malformed(self.endpoint.name, f"sent a malformed reply, or NaN, from {path}") from None
