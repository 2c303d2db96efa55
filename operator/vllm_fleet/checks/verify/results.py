"""What one served model computes for some texts, and how far another pod is from that."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import mul

from vllm_fleet.checks.verify import sanity
from vllm_fleet.checks.verify.benchmark_requests import tokens_per_request
from vllm_fleet.checks.verify.tasks import in_batches
from vllm_fleet.clients.vllm.client import EngineClient, Kind
from vllm_fleet.clients.vllm.replies import Continuation, Tokens, Vector
from vllm_fleet.rollout.comparisons import outputs as compare
from vllm_fleet.rollout.comparisons.outputs import Choice, Difference, Noise

_PROMPT_TOKENS = 128
_ANSWER_TOKENS = 16
# A build that has left an answer this often is plainly another, and need not be led to its end.
_MOST_DEPARTURES = 6
_PROJECTED_VALUES = 64


@dataclass(frozen=True)
class ModelOutput:
    prompt: Tokens
    continuation: Continuation


@dataclass(frozen=True)
class Pooled:
    size: int
    values: Vector
    """Of a long vector, a random projection, which keeps lengths and distances."""


@dataclass(frozen=True)
class Results:
    lengths: tuple[int, ...]
    """How many characters of each text the model was given."""
    answers: tuple[ModelOutput, ...] = ()
    pooled: tuple[Pooled, ...] = ()
    noise: Noise = field(default_factory=Noise)
    sanity: float | None = None

    def cut(self, texts: Sequence[str]) -> list[str]:
        return [text[:length] for text, length in zip(texts, self.lengths, strict=False)]

    def first(self, count: int) -> "Results":
        return replace(
            self, lengths=self.lengths[:count], answers=self.answers[:count], pooled=self.pooled[:count]
        )


@dataclass(frozen=True)
class Replay:
    """How a pod went along an answer."""

    choices: Sequence[tuple[Choice, Choice]]
    """At each place, the answer's and the pod's."""
    is_spelt_alike: bool | None
    """None unless it chose the same tokens throughout."""


async def record(engine: EngineClient, texts: Sequence[str]) -> Results:
    """Sends only short requests of the kind that clients send, so a serving pod can be asked."""
    texts = await shortened(engine, texts)
    results = Results(tuple(map(len, texts)), sanity=await sanity.ask(engine))
    if (kind := (await engine.discover()).kind) is Kind.GENERATES:
        answers = await generate(engine, texts)
        noise = between_replays(await replay(engine, answers)).as_noise
        return replace(results, answers=answers, noise=noise)
    pooled = await pool(engine, texts)
    return replace(
        results, pooled=pooled, noise=between_pooled(kind, pooled, await pool(engine, texts)).as_noise
    )


async def shortened(engine: EngineClient, texts: Sequence[str]) -> list[str]:
    limit = await tokens_per_request(engine, _PROMPT_TOKENS)
    return [await engine.shorten(text, limit) for text in texts]


async def generate(engine: EngineClient, texts: Sequence[str]) -> tuple[ModelOutput, ...]:
    async def answer(text: str) -> ModelOutput:
        prompt = await engine.tokenize(text)
        found = await engine.continue_greedily(prompt, _ANSWER_TOKENS)
        return ModelOutput(
            prompt, replace(found, logprobs=tuple(round(value, 4) for value in found.logprobs))
        )

    return tuple(await in_batches(answer, texts))


async def pool(engine: EngineClient, texts: Sequence[str]) -> tuple[Pooled, ...]:
    # One at a time, since a vector for each token of many texts would be too large a reply.
    vectors = [vector for text in texts for vector in await engine.pool([text])]
    return tuple(Pooled(len(vector), _projected(vector)) for vector in vectors)


async def replay(engine: EngineClient, answers: Sequence[ModelOutput]) -> list[Replay]:
    return await in_batches(partial(_replay, engine), answers)


def between_replays(replays: Sequence[Replay]) -> Difference:
    return compare.between_choices([pair for each in replays for pair in each.choices])


def between_pooled(kind: Kind, old: Sequence[Pooled], new: Sequence[Pooled]) -> Difference:
    between = (
        compare.between_predictions if kind in (Kind.SCORES, Kind.CLASSIFIES) else compare.between_vectors
    )
    return between([each.values for each in old], [each.values for each in new])


def choices(continuation: Continuation) -> list[Choice]:
    logprobs = continuation.logprobs
    return [Choice(token, logprobs[at] if logprobs else None) for at, token in enumerate(continuation.tokens)]


async def _replay(engine: EngineClient, answer: ModelOutput) -> Replay:
    """Healthy builds part at a near tie. Where this one does, it starts again from the answer's token."""
    tokens, expected = answer.continuation.tokens, choices(answer.continuation)
    pairs: list[tuple[Choice, Choice]] = []
    for _ in range(_MOST_DEPARTURES):
        done = len(pairs)
        found = await engine.continue_greedily(answer.prompt + tokens[:done], len(tokens) - done)
        for old, new in zip(expected[done:], choices(found), strict=False):
            pairs.append((old, new))
            if old.token != new.token:
                break
        if len(pairs) == len(tokens):
            break
    is_whole = found.tokens == tokens
    return Replay(pairs, found.text.strip() == answer.continuation.text.strip() if is_whole else None)


def _projected(vector: Vector) -> Vector:
    """A count sketch. Its signs are part of the stored reference's format."""
    width = _PROJECTED_VALUES
    if len(vector) > width:
        signs = [1 if byte & 1 else -1 for byte in hashlib.shake_128().digest(len(vector) // width + 1)]
        vector = tuple(sum(map(mul, vector[column::width], signs)) for column in range(width))
    return tuple(float(f"{value:.4g}") for value in vector)
