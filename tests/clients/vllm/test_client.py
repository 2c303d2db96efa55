"""The client against replies that the simulated engine never gives."""

import json
from contextlib import AsyncExitStack

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from vllm_fleet.clients.vllm import transport
from vllm_fleet.clients.vllm.client import EngineClient, Kind
from vllm_fleet.clients.vllm.endpoint import Endpoint
from vllm_fleet.clients.vllm.failures import Broken, EngineUnreachable

KEY = "s3cret"
DONE = "data: [DONE]\n\n"


def chunk(finish_reason=None):
    return f"data: {json.dumps({'choices': [{'text': 'a', 'finish_reason': finish_reason}]})}\n\n"


@pytest.fixture
async def engine_with():
    async def start(handler, status=200):
        async def models(request):
            return web.json_response(
                {"data": [{"id": "chat", "max_model_len": 512}, {"id": "alias"}]}, status=status
            )

        app = web.Application()
        app.router.add_get("/v1/models", models)
        app.router.add_post("/{path:.*}", handler)
        server = await stack.enter_async_context(TestServer(app, host="127.0.0.1"))
        session = await stack.enter_async_context(aiohttp.ClientSession())
        return EngineClient(session, Endpoint("pod", str(server.make_url("/")), api_key=KEY))

    async with AsyncExitStack() as stack:
        yield start


def streaming(text):
    async def handler(request):
        return web.Response(text=text) if (await request.json()).get("stream") else web.json_response({})

    return handler


async def test_tokens_are_counted_by_usage_since_a_chunk_may_hold_several(engine_with):
    usage = 'data: {"choices": [], "usage": {"completion_tokens": 5}}\n\n'
    engine = await engine_with(streaming(": keep-alive\n\n" + chunk() + chunk("length") + usage + DONE))
    stream = await engine.stream("Hi", 5)
    assert (len(stream.arrivals), stream.tokens) == (2, 5)


@pytest.mark.parametrize(
    "text",
    [
        chunk("length"),
        chunk() + DONE,
        chunk("abort") + DONE,
        chunk() + 'data: {"error": {"message": "EngineCore encountered an issue."}}\n\n' + DONE,
        DONE,
        "data: <html>\n\n",
        'data: {"choices": 7}\n\n' + DONE,
        pytest.param("data: " + "x" * 2_000_000, id="endless line"),
    ],
)
async def test_a_stream_that_is_not_whole_is_broken(engine_with, text):
    engine = await engine_with(streaming(text))
    with pytest.raises(Broken):
        await engine.exercise("Hi", 5)


async def test_a_reply_has_a_size_limit(engine_with, monkeypatch):
    monkeypatch.setattr(transport, "MAX_REPLY_BYTES", 1000)
    engine = await engine_with(streaming(chunk() * 100 + chunk("length") + DONE))
    with pytest.raises(Broken, match="sent more than"):
        await engine.exercise("Hi", 5)


async def test_a_redirect_is_not_followed(engine_with):
    paths = []

    async def redirect(request):
        paths.append(request.path)
        raise web.HTTPTemporaryRedirect("/elsewhere")

    with pytest.raises(EngineUnreachable, match="HTTP 307"):
        await (await engine_with(redirect)).discover()
    assert paths == ["/v1/completions"]


async def test_an_echoed_key_is_not_quoted(engine_with):
    async def echo(request):
        return web.json_response({"error": {"message": request.headers["Authorization"]}}, status=500)

    with pytest.raises(Broken) as raised:
        await (await engine_with(echo)).discover()
    assert raised.value.detail == "Bearer [redacted]"


@pytest.mark.parametrize("status", [200, 400, 404, 501])
async def test_the_kind_is_found_however_a_release_refuses_a_route(engine_with, status):
    async def only_pooling(request):
        if request.path == "/pooling":
            return web.json_response({"data": [{"index": 0, "data": [[1, 2], [3, 4]]}]})
        return web.json_response({"object": "error", "message": "Not supported", "code": 400}, status=status)

    engine = await engine_with(only_pooling)
    model = await engine.discover()
    assert (model.name, model.max_length, model.kind, model.names) == (
        "chat",
        512,
        Kind.POOLS,
        ("chat", "alias"),
    )
    assert await engine.pool(["Hi"]) == [(1, 2, 3, 4)]


async def test_no_connection_is_reused_so_that_a_dropped_one_is_the_engines_doing(engine_with):
    connections = []

    async def drop_the_third(request):
        connections.append(request.transport)
        if len(connections) == 3:
            request.transport.close()
        return web.json_response({"tokens": [1]})

    engine = await engine_with(drop_the_third)
    await engine.tokenize("Hi")
    with pytest.raises(Broken):
        await engine.tokenize("Hi")
    assert len(set(connections)) == 3


async def test_only_a_401_says_that_the_key_is_refused(engine_with):
    assert await (await engine_with(streaming(""), status=200)).accepts_key()
    assert not await (await engine_with(streaming(""), status=401)).accepts_key()
    with pytest.raises(EngineUnreachable, match="HTTP 403"):
        await (await engine_with(streaming(""), status=403)).accepts_key()
