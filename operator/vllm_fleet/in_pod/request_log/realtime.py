"""Watches a WebSocket session of realtime transcription, and records how each utterance ended."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import Callable

from .asgi import App, Json, Receive, Send
from .faults import contained

_LONGEST_COMMIT = 200  # Longer events hold audio.


async def run(app: App, scope: Json, receive: Receive, send: Send, record: Callable[[int], None]) -> None:
    """`record` takes the HTTP status that would mean the same. The client sets the pace, so none is timed."""
    is_due = False

    async def watched_receive() -> Json:
        nonlocal is_due
        message = await receive()
        text = message.get("text") or ""
        is_due |= len(text) < _LONGEST_COMMIT and "buffer.commit" in text and "true" in text
        return message

    def watched_send(message: Json) -> Awaitable[None]:
        nonlocal is_due
        with contained:
            if status := _status(message):
                is_due = False
                record(status)
        return send(message)

    try:
        await app(scope, watched_receive, watched_send)
    except Exception:
        is_due = True
        raise
    finally:
        with contained:
            if is_due:  # The client ended its audio, and got no transcript.
                record(500)


def _status(message: Json) -> int | None:
    text = message.get("text") or ""
    if text.startswith('{"type":"error"'):
        return 500 if text.endswith('"processing_error"}') else 400
    if message["type"] == "websocket.close" and message.get("code") == 1000:
        return 500  # vLLM never ends a session, so this is its router, which has no such route.
    return 200 if text.startswith('{"type":"transcription.done"') else None
