"""The request log on real sockets, and in real processes that run the packed code."""

import asyncio
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, nullcontext
from functools import partial

import pytest
import uvicorn

from e2e.framework.pod_files import UID
from tests.in_pod.rig import DONE, HANG, STREAM, answer, delta
from tests.in_pod.test_drain import stream
from vllm_fleet.api.names import POD_HEADER, REQUEST_LOG_PATH
from vllm_fleet.in_pod.request_log import connection, sender
from vllm_fleet.rollout.analysis.request_log import Page

BODY = {"model": "chat", "prompt": "a", "max_tokens": 5, "ignore_eos": True}


def page(engine):
    return Page.model_validate_json(engine.request(REQUEST_LOG_PATH, headers={POD_HEADER: UID}).text)


def test_two_processes_number_their_requests_in_one_log(pod):
    engines = [pod.serve(), pod.serve()]
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda engine: engine.json("/v1/completions", BODY), engines * 20))
    records = page(engines[0]).requests
    assert [each.number for each in records] == list(range(1, 41))
    assert {(each.reply.outcome, each.reply.tokens) for each in records} == {("ok", 5)}
    sizes = [len(reply["choices"][0]["text"].encode()) for reply in replies]
    assert sorted(each.reply.text_bytes for each in records) == sorted(sizes)


def test_a_client_that_hangs_up_and_a_killed_process_are_recorded(pod):
    reader, hung = pod.serve(), pod.serve(LAB_FAULT="hang")
    patient, impatient = pod.connect(hung), pod.connect(hung)
    responses = [stream(patient), stream(impatient)]
    assert len(page(reader).open) == 2
    responses[1].close()
    impatient.close()
    deadline = time.monotonic() + 60
    while not page(reader).requests:
        assert time.monotonic() < deadline
    hung.process.kill()
    hung.process.wait()
    found = page(reader)
    assert ([each.reply.outcome for each in found.requests], found.open) == (["abandoned", "crashed"], [])


@asynccontextmanager
async def listening(app):
    config = uvicorn.Config(app, lifespan="off", ws="none", log_config=None, timeout_keep_alive=600)
    server = uvicorn.Server(config)
    server.capture_signals = nullcontext
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = server.force_exit = True
            await serving


@pytest.mark.parametrize(("ending", "outcome"), [((delta("stop"), DONE), "ok"), ((HANG,), "abandoned")])
async def test_a_large_copy_and_the_end_of_patience_cross_a_real_connection(
    network, monkeypatch, ending, outcome
):
    monkeypatch.setattr(sender, "_ANSWER_SECONDS", 600)
    monkeypatch.setattr(sender, "_PATIENCE_SECONDS", 600)
    monkeypatch.setattr(sender, "_PATIENCE_FACTOR", 0)
    monkeypatch.setattr(sender, "_PATIENCE_STEP_SECONDS", 0.01)
    new, body = network.start("127.0.0.1"), STREAM | {"padding": "é" * 500_000}
    new.server.script = answer(delta(content="word"), *ending)
    async with listening(new.app) as port:
        network.connect = partial(connection.connect, port=port)
        old = network.start()
        old.server.script = answer(delta(content="word"), delta("stop"))
        old.copy("all", new)
        await old.ask(body)
        async with asyncio.timeout(60):
            while not (records := (await old.page()).requests):
                if any(each.reply.chunks for each in (await new.page()).open) and outcome == "abandoned":
                    monkeypatch.setattr(sender, "_PATIENCE_SECONDS", 0)
                await asyncio.sleep(0.01)
    assert (records[0].other.outcome, records[0].other.text_bytes) == (outcome, 4)
    assert json.loads(new.server.seen[0][2]) == body
