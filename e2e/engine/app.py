"""The ASGI application: routes, the API key, and the endpoints that do no inference."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable

from e2e.engine import completions, inputs, pooling
from e2e.engine.asgi import ApiError, Json, Receive, Response, Send, json_response, parse_object, read_body
from e2e.engine.core import Engine

_INFERENCE: dict[str, Callable[[Engine, Json], Awaitable[Response]]] = {
    "/v1/completions": completions.complete_text,
    "/v1/chat/completions": completions.complete_chat,
    "/v1/embeddings": pooling.embed,
    "/v1/score": pooling.score,
    "/score": pooling.score,
    "/v1/rerank": pooling.rerank,
    "/rerank": pooling.rerank,
    "/pooling": pooling.pool,
    "/classify": pooling.classify,
}
_UNCOUNTED = {"/health", "/load", "/metrics", "/ping", "/version", "/lab/state"}


class Api:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._config = engine.config
        self._requests_by_client: Counter[str] = Counter()
        self._pages: dict[str, Callable[[], Response]] = {
            "/health": self._health,
            "/ping": self._health,
            "/version": lambda: json_response({"version": self._config.build.vllm}),
            "/load": self._load,
            "/metrics": self._metrics,
            "/v1/models": self._models,
            "/lab/state": self._state,
        }

    async def __call__(self, scope: Json, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            for phase in ("startup", "shutdown"):
                await receive()
                await send({"type": f"lifespan.{phase}.complete"})
            return
        answer = asyncio.create_task(self._answer(scope, await read_body(receive), send))
        hang_up = asyncio.ensure_future(receive())
        try:
            await asyncio.wait([answer, hang_up], return_when=asyncio.FIRST_COMPLETED)
            if answer.done():
                answer.result()
        finally:
            answer.cancel()  # A client that hangs up frees its place in the batch.
            hang_up.cancel()

    async def _answer(self, scope: Json, body: bytes, send: Send) -> None:
        method, path = scope["method"], scope["path"].removeprefix(self._config.flags.root_path)
        headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
        if client := headers.get("x-lab-client"):
            self._requests_by_client[client] += 1
        if path.startswith("/v1") and not self._is_authorised(headers):
            await json_response({"error": "Unauthorized"}, 401).send_to(send)
            return
        try:
            response = await self._route(method, path, body)
        except ApiError as error:
            response = json_response(error.body, error.status)
        try:
            await response.send_to(send)
        finally:
            if path not in _UNCOUNTED:
                handler = path if self._is_routed(path) else "none"
                self._engine.metrics.answered(handler, method, response.status)

    async def _route(self, method: str, path: str, body: bytes) -> Response:
        if method == "GET" and path in self._pages:
            return self._pages[path]()
        if method == "POST" and path in _INFERENCE:
            return await _INFERENCE[path](self._engine, parse_object(body))
        if method == "POST" and path == "/tokenize":
            return self._tokenize(parse_object(body))
        if self._is_routed(path):
            return json_response({"detail": "Method Not Allowed"}, 405)
        return json_response({"detail": "Not Found"}, 404)

    def _is_routed(self, path: str) -> bool:
        return path in self._pages or path in _INFERENCE or path == "/tokenize"

    def _is_authorised(self, headers: dict[str, str]) -> bool:
        keys = self._config.api_keys
        return not keys or headers.get("authorization") in [f"Bearer {key}" for key in keys]

    def _health(self) -> Response:
        return Response(status=503 if self._engine.died.is_set() else 200)

    def _load(self) -> Response:
        scheduler = self._engine.scheduler
        tracked = self._config.flags.enable_server_load_tracking
        return json_response(
            {"server_load": len(scheduler.running) + len(scheduler.waiting) if tracked else 0}
        )

    def _metrics(self) -> Response:
        scheduler = self._engine.scheduler
        text = self._engine.metrics.render(
            running=len(scheduler.running),
            waiting=len(scheduler.waiting),
            cached_tokens=scheduler.cached_tokens,
        )
        return Response(text, "text/plain; version=0.0.4; charset=utf-8")

    def _models(self) -> Response:
        card = {
            "object": "model",
            "created": int(time.time()),
            "owned_by": "vllm",
            "root": self._config.flags.model,
            "parent": None,
            "max_model_len": self._config.max_model_len,
        }
        names = self._config.served_names
        adapters = [
            card | {"id": name, "root": path, "parent": names[0], "max_model_len": None}
            for name, path in self._config.adapters.items()
        ]
        return json_response({"object": "list", "data": [{"id": name} | card for name in names] + adapters})

    def _tokenize(self, body: Json) -> Response:
        self._engine.served_name(body)
        tokens = inputs.conversation(body) if "messages" in body else inputs.prompts(body, "prompt")[0]
        limit = self._config.max_model_len
        return json_response(
            {"count": len(tokens), "max_model_len": limit, "tokens": tokens, "token_strs": None}
        )

    def _state(self) -> Response:
        """Not vLLM's: lets a test see what this pod was given, and whose requests reached it."""
        return json_response(
            {
                "argv": list(self._config.argv),
                "env": dict(self._config.env),
                "clients": self._requests_by_client,
                "fingerprint": self._config.fingerprint,
            }
        )
