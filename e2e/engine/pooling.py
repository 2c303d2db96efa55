"""The endpoints of models that pool rather than generate: embeddings, scores and classes."""

import asyncio
import base64
import math
import secrets
import struct
import time
from collections.abc import Sequence
from itertools import cycle, islice

from e2e.engine import inputs
from e2e.engine.asgi import ApiError, Json, Response, json_response
from e2e.engine.core import Engine
from e2e.engine.generation import Sampling
from e2e.engine.knobs import Task
from e2e.engine.tokenizer import decode

Vector = Sequence[float]


async def embed(engine: Engine, body: Json) -> Response:
    if engine.config.task is Task.TOKEN_EMBED and engine.config.build.release >= (0, 33):
        return await pool(engine, body, field="embedding")
    _require(engine, "Embeddings", Task.EMBED)
    vectors, reply = await _pool(engine, body, inputs.prompts(body, "input"))
    packed = body.get("encoding_format") == "base64"
    data = [
        {"index": index, "object": "embedding", "embedding": _base64(vector) if packed else vector}
        for index, vector in enumerate(vectors)
    ]
    return json_response(reply | {"data": data})


async def pool(engine: Engine, body: Json, field: str = "data") -> Response:
    _require(engine, "Pooling", Task.EMBED, Task.TOKEN_EMBED, Task.SCORE, Task.CLASSIFY)
    prompts = inputs.prompts(body, "input")
    vectors, reply = await _pool(engine, body, prompts)
    by_token = engine.config.task is Task.TOKEN_EMBED
    results = [_token_vectors(engine, body, prompt) for prompt in prompts] if by_token else vectors
    data = [{"index": index, "object": "pooling", field: result} for index, result in enumerate(results)]
    return json_response(reply | {"data": data})


async def score(engine: Engine, body: Json) -> Response:
    _require(engine, "Score", Task.SCORE, Task.EMBED, Task.TOKEN_EMBED)
    names = ("text_1", "text_2") if "text_1" in body else ("queries", "documents")
    queries, documents = (inputs.prompts(body, name) for name in names)
    scores, reply = await _relevance(engine, body, queries, documents)
    data = [{"index": index, "object": "score", "score": value} for index, value in enumerate(scores)]
    return json_response(reply | {"data": data})


async def rerank(engine: Engine, body: Json) -> Response:
    _require(engine, "Rerank (Score)", Task.SCORE, Task.EMBED, Task.TOKEN_EMBED)
    documents = inputs.prompts(body, "documents")
    scores, reply = await _relevance(engine, body, inputs.prompts(body, "query"), documents)
    best_first = sorted(range(len(scores)), key=lambda index: -scores[index])
    results = [
        {"index": at, "document": {"text": decode(documents[at]).strip()}, "relevance_score": scores[at]}
        for at in best_first[: inputs.number(body, "top_n", int, 0) or None]
    ]
    return json_response({key: reply[key] for key in ("id", "model", "usage")} | {"results": results})


async def classify(engine: Engine, body: Json) -> Response:
    _require(engine, "Classification", Task.CLASSIFY)
    vectors, reply = await _pool(engine, body, inputs.prompts(body, "input"))
    chances = [_sigmoid(10 * vector[0]) for vector in vectors]
    data = [
        {"index": index, "label": f"LABEL_{round(chance)}", "probs": [1 - chance, chance], "num_classes": 2}
        for index, chance in enumerate(chances)
    ]
    return json_response(reply | {"data": data})


def _require(engine: Engine, api: str, *tasks: Task) -> None:
    if engine.config.task not in tasks:
        raise ApiError(400, f"The model does not support {api} API")


async def _pool(engine: Engine, body: Json, prompts: list[list[int]]) -> tuple[list[Vector], Json]:
    """Each prompt's vector after one step in the batch, and the fields that all these replies share."""
    tokens = sum(map(len, prompts))
    reply = {
        "id": f"pool-{secrets.token_hex(8)}",
        "object": "list",
        "created": int(time.time()),
        "model": engine.served_name(body),
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens, "completion_tokens": 0},
    }
    name = body.get("model") or ""
    generations = [engine.accept(prompt, Sampling(max_tokens=1), name) for prompt in prompts]
    await asyncio.gather(*map(engine.complete, generations))
    return [generation.model.embed(generation.prompt) for generation in generations], reply


def _token_vectors(engine: Engine, body: Json, prompt: list[int]) -> list[Vector]:
    model, size = engine.model(engine.served_name(body)), engine.config.knobs.token_values
    return [list(islice(cycle(model.embed([token])), size)) for token in prompt]


async def _relevance(
    engine: Engine, body: Json, queries: list[list[int]], documents: list[list[int]]
) -> tuple[list[float], Json]:
    if len(queries) not in (1, len(documents)):
        raise ApiError(400, "Input lengths must be either 1:1, 1:N or N:N")
    vectors, reply = await _pool(engine, body, documents)
    model = engine.model(reply["model"])
    pairs = zip([model.embed(query) for query in queries] * len(documents), vectors, strict=False)
    return [_sigmoid(6 * sum(x * y for x, y in zip(*pair, strict=True))) for pair in pairs], reply


def _sigmoid(value: float) -> float:
    return 1 / (1 + math.exp(-value))


def _base64(vector: Vector) -> str:
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
