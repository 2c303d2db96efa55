"""Real vLLM servers on loopback, outside any pod."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from e2e.framework.installation import answers_ok
from e2e.lab.process import Processes
from e2e.real_vllm import cpu_build
from vllm_fleet.clients.vllm.endpoint import Endpoint

_LOAD_SECONDS = 900


@contextmanager
def serve(processes: Processes, name: str, model: Path, *flags: str, port: int = 0) -> Iterator[Endpoint]:
    with socket.create_server(("127.0.0.1", port)) as listener:
        port = listener.getsockname()[1]
    where = ["--host=127.0.0.1", f"--port={port}", "--served-model-name=chat", "--enforce-eager"]
    server = processes.spawn(name, [*cpu_build.command(), "serve", model, *where, *flags])
    try:
        server.wait_until(f"{name} to load", lambda: answers_ok("127.0.0.1", port, "/health"), _LOAD_SECONDS)
        yield Endpoint(name, f"http://127.0.0.1:{port}")
    finally:
        server.kill()
