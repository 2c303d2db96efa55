"""Watches a WebSocket session of realtime transcription, and records how each utterance ended."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import Callable

from .asgi import App, Json, Receive, Send
from .faults import contained

_LONGEST_COMMIT = 200  # Longer events hold audio.
_PATIENCE_SECONDS = 30


class Session:
    def __init__(self, clock: Callable[[], float], record: Callable[[int], None]) -> None:
        """`record` takes the HTTP status that means the same. The client sets the pace, so none is timed."""
        self._clock, self._record = clock, record
        self._audio_ended: float | None = None
        self._has_failed = False

    async def run(self, app: App, scope: Json, receive: Receive, send: Send) -> None:
        async def watched_receive() -> Json:
            message = await receive()
            text = message.get("text") or ""
            if len(text) < _LONGEST_COMMIT and "buffer.commit" in text and "true" in text:
                self._audio_ended = self._clock()
            return message

        def watched_send(message: Json) -> Awaitable[None]:
            if status := _status(message):
                self._end_utterance(status)
            return send(message)

        try:
            await app(scope, watched_receive, watched_send)
        except Exception:
            self._end_utterance(500)
            raise
        if self._audio_ended is not None and self._clock() - self._audio_ended >= _PATIENCE_SECONDS:
            self._end_utterance(500)

    def _end_utterance(self, status: int) -> None:
        """vLLM answers each malformed event with an error, so errors in a row count once."""
        with contained:
            if status == 200 or not self._has_failed:
                self._record(status)
        self._audio_ended, self._has_failed = None, status != 200


def _status(message: Json) -> int | None:
    text = message.get("text") or ""
    if text.startswith('{"type":"error"'):
        return 500 if text.endswith('"processing_error"}') else 400
    if message["type"] == "websocket.close" and message.get("code") == 1000:
        return 500  # vLLM never ends a session, so this is its router, which has no such route.
    return 200 if text.startswith('{"type":"transcription.done"') else None
