import asyncio
import json
from contextlib import suppress

import pytest

from tests.in_pod.rig import in_virtual_time


def said(**event):
    return {"type": "websocket.send", "text": json.dumps(event, separators=(",", ":"))}


ACCEPT, CLOSE = {"type": "websocket.accept"}, {"type": "websocket.close", "code": 1000}
WORD, DONE = said(type="transcription.delta", delta="secret"), said(type="transcription.done", text="secret")
FAILURE = said(type="error", error="secret", code="processing_error")
LAST_AUDIO = json.dumps({"type": "input_audio_buffer.commit", "final": True})


@pytest.mark.parametrize(
    ("steps", "outcomes"),
    [
        ([ACCEPT, LAST_AUDIO, WORD, DONE, LAST_AUDIO, DONE], ["ok", "ok"]),
        ([ACCEPT, LAST_AUDIO, FAILURE, FAILURE, DONE, FAILURE], ["error", "ok", "error"]),
        ([ACCEPT, said(type="error", error="secret", code="invalid_audio")], ["rejected"]),
        ([ACCEPT, LAST_AUDIO, WORD, 60], ["error"]),
        ([ACCEPT, LAST_AUDIO, WORD, 1], []),
        ([ACCEPT, RuntimeError()], ["error"]),
        ([CLOSE], ["error"]),
        ([ACCEPT, WORD], []),
    ],
)
@in_virtual_time
async def test_each_utterance_of_a_realtime_session_is_recorded(network, steps, outcomes):
    pod, sent = network.start(), []
    heard = (step for step in steps if isinstance(step, str))

    async def server(scope, receive, send):
        for step in steps:
            if isinstance(step, Exception):
                raise step
            await {str: lambda _: receive(), dict: send, int: asyncio.sleep}[type(step)](step)

    async def receive():
        return {"type": "websocket.receive", "text": next(heard)}

    async def send(message):
        sent.append(message)

    pod.server = server
    with suppress(RuntimeError):
        await pod.app({"type": "websocket", "path": "/v1/realtime", "headers": []}, receive, send)

    assert sent == [step for step in steps if isinstance(step, dict)]
    assert [(each.route, each.reply.outcome) for each in await pod.records()] == [
        ("/v1/realtime", outcome) for outcome in outcomes
    ]
    assert not any(b"secret" in file.read_bytes() for file in pod.run.iterdir())
