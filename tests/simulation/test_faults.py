"""The faults that the operator's own tests rest on, called in process."""

import asyncio
import json

import pytest

from e2e.engine.app import Api
from e2e.engine.core import Engine
from e2e.engine.truth import startup_error

TOOLS = [{"type": "function", "function": {"name": "search"}}]
HELLO = {"prompt": "Hello", "max_tokens": 4, "ignore_eos": True}
CHAT = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 4, "ignore_eos": True}


@pytest.fixture
def start(configure):
    def start_engine(*flags, **env):
        engine = Engine(configure(*flags, LAB_TOKEN_SECONDS="0.0001", **env))
        return engine, Api(engine)

    return start_engine


async def ask(api, body, path=None):
    """The status, and the reply's body."""
    path = path or ("/v1/chat/completions" if "messages" in body else "/v1/completions")
    messages, unread = [], asyncio.Queue()
    unread.put_nowait({"body": json.dumps(body).encode()})

    async def send(message):
        messages.append(message)

    scope = {"type": "http", "method": "POST" if body else "GET", "path": path, "headers": []}
    await api(scope, unread.get, send)
    return messages[0]["status"], b"".join(message.get("body", b"") for message in messages).decode()


async def metric(api, name):
    _, page = await ask(api, {}, "/metrics")
    return next(float(line.split()[-1]) for line in page.splitlines() if line.startswith(f"vllm:{name}{{"))


@pytest.mark.parametrize(
    ("condition", "hit"),
    [
        ({"LAB_ERROR_TRIGGER": "my invoice"}, HELLO | {"prompt": "Where is my invoice?"}),
        ({"LAB_ERROR_FEATURE": "tools"}, CHAT | {"tools": TOOLS}),
        ({"LAB_ERROR_MODEL": "sql"}, HELLO | {"model": "sql"}),
        ({"LAB_ERROR_AFTER_REQUESTS": "1"}, HELLO),
    ],
    ids=str,
)
async def test_only_the_chosen_requests_fail(start, condition, hit):
    flags = ("--lora-modules", "sql=org/sql", "--enable-auto-tool-choice")
    _, api = start(*flags, LAB_ERROR_KIND="400", LAB_ERROR_LIMIT="1", **condition)
    assert [(await ask(api, body))[0] for body in (CHAT, hit, hit)] == [200, 400, 200]


async def test_no_request_fails_before_its_time(start):
    _, api = start(LAB_ERROR_KIND="500", LAB_ERROR_AFTER_SECONDS="86400")
    assert (await ask(api, HELLO))[0] == 200


async def test_a_cut_stream_has_tokens_and_no_end(start):
    _, api = start(LAB_ERROR_KIND="cut")
    status, events = await ask(api, HELLO | {"stream": True})
    assert (status, events.count("data:"), events.count('"finish_reason":null')) == (200, 2, 2)


@pytest.mark.parametrize(("kind", "calls"), [("", True), ("no-tool-call", False)])
async def test_a_broken_parser_leaves_a_tool_call_as_text(start, kind, calls):
    _, api = start("--enable-auto-tool-choice", LAB_ERROR_KIND=kind)
    message = json.loads((await ask(api, CHAT | {"tools": TOOLS}))[1])["choices"][0]["message"]
    assert ("tool_calls" in message, bool(message["content"])) == (calls, not calls)


async def test_speculation_counts_steps_and_puts_several_tokens_in_a_chunk(start):
    """The figures that vLLM 0.32.0 gave for one answer."""
    _, api = start("--speculative-config", '{"num_speculative_tokens": 4}', LAB_ACCEPTANCE="1")
    _, events = await ask(api, HELLO | {"max_tokens": 41, "stream": True})
    assert events.count('"text"') == 1 + 8
    assert await metric(api, "inter_token_latency_seconds_count") == 8
    assert await metric(api, "generation_tokens_total") == 41


@pytest.mark.parametrize(("count", "status", "health"), [(1, 400, 200), (0, 500, 503)])
async def test_fast_prefill_refuses_prompt_logprobs_but_dies_of_zero(start, count, status, health):
    _, api = start("--kv-sharing-fast-prefill")
    assert (await ask(api, HELLO | {"prompt_logprobs": count}))[0] == status
    assert (await ask(api, {}, "/health"))[0] == health


@pytest.mark.parametrize(("release", "status"), [("0.32.0", 400), ("0.33.0", 200)])
async def test_a_late_interaction_model_gains_a_route(start, release, status):
    _, api = start(LAB_TASK="token_embed", build={"vllm": release})
    assert (await ask(api, {"input": "Hi"}, "/v1/embeddings"))[0] == status
    assert len(json.loads((await ask(api, {"input": "Hi there"}, "/pooling"))[1])["data"][0]["data"]) == 2


def test_a_faulty_node_and_the_rust_front_end_stop_a_start(configure):
    assert "Error 802" in startup_error(configure(gpu={"fault": "802"}))
    assert startup_error(configure(VLLM_USE_RUST_FRONTEND="1")) is None
    assert "- middleware" in startup_error(configure("--middleware", "a.B", VLLM_USE_RUST_FRONTEND="1"))


def test_a_slow_node_multiplies_a_slow_build(configure):
    assert configure(gpu={"slowdown": 2}, LAB_SLOWDOWN="1.5").token_seconds == pytest.approx(0.06)


def test_a_crash_ends_the_process(start_engine):
    engine = start_engine(LAB_ERROR_KIND="crash")
    assert engine.request("/v1/completions", HELLO).status == 500
    assert engine.wait_for_log("illegal memory access")
    assert engine.process.wait(timeout=60) == 0
