"""A model hub on the lab's loopback. It knows every model, and all are alike."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from e2e.framework.installation import HUB_PORT

COMMIT = "c0" * 20
_CONFIG = {"model_type": "qwen2", "num_attention_heads": 28, "num_key_value_heads": 4}
_LISTING = {"sha": COMMIT, "siblings": [{"rfilename": "model.safetensors", "size": 15 * 10**9}]}


class _Server(ThreadingHTTPServer):
    request_queue_size = 512


@contextmanager
def serving_hub(hangs_on: str | None = None, port: int = HUB_PORT) -> Iterator[list[str]]:
    """It never answers for a path that holds `hangs_on`. Yields those paths whose client still waits."""
    waiting: list[str] = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self) -> None:
            with suppress(ConnectionError):
                super().handle()

        def do_GET(self) -> None:
            if hangs_on is not None and hangs_on in self.path:
                self._hang()
                return
            body = json.dumps(_LISTING if self.path.startswith("/api/") else _CONFIG).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def _hang(self) -> None:
            waiting.append(self.path)
            try:
                self.rfile.read()
            finally:
                waiting.remove(self.path)

        def log_message(self, *_: object) -> None:
            pass

    with _Server(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield waiting
        finally:
            server.shutdown()
