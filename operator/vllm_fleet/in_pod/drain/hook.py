"""The preStop hook: `hook PORT LIMIT` holds SIGTERM back, for LIMIT seconds at most."""

import os
import re
import sys
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from . import shared

_GAUGES = re.compile(rb"^vllm:num_requests_(?:running|waiting)(?:\{.*\})? +(\S+)", re.MULTILINE)
_ESTABLISHED, _LISTENING = "01", "0A"
_KEEP_ALIVE = "VLLM_HTTP_TIMEOUT_KEEP_ALIVE"


def drain(port: int, limit: float) -> bool:
    """Returns whether every request finished."""
    shared.Flag("stopping").hold()
    busy = shared.Flag("busy")
    if not busy.is_held() and not has_socket(port, _LISTENING):
        return True  # Still loading, so it has no traffic to lose.
    propagation = min(shared.propagation(), limit)
    deadline = time.monotonic() + min(propagation + shared.setting("timeout", limit), limit)
    time.sleep(propagation)
    while True:
        # The slow check goes first, so that the others are fresh when we act on them.
        working = engine_load(port) > 0 or busy.is_held()
        if os.environ.get(_KEEP_ALIVE) == "0":  # Each connection is then a request.
            working |= has_socket(port, _ESTABLISHED)
        if not (working or may_be_reused(port, propagation)) or time.monotonic() >= deadline:
            return not working
        time.sleep(0.2)


def engine_load(port: int) -> float:
    """Requests that run or queue, some of which outlive their HTTP call. 0 if vLLM does not say."""
    for host in ("127.0.0.1", "::1"):
        # http.client, unlike urllib, ignores proxies in the environment.
        server = HTTPConnection(host, port, timeout=2)
        with suppress(OSError, HTTPException, ValueError), closing(server):
            server.request("GET", "/metrics")
            return running_and_waiting(server.getresponse().read())
    return 0


def running_and_waiting(metrics: bytes) -> float:
    return sum(map(float, _GAUGES.findall(metrics)))


def may_be_reused(port: int, propagation: float) -> bool:
    """A stream that began before the drain promised keep-alive, and its client may take that up."""
    try:
        idle = time.time() - shared.KEPT_ALIVE.stat().st_mtime
        keep_alive = float(os.environ.get(_KEEP_ALIVE, 5))
    except (OSError, ValueError):
        return False
    # Behind a cloud load balancer, keep-alive is often minutes: too long to hold a GPU.
    return idle < min(keep_alive, max(propagation, 5)) and has_socket(port, _ESTABLISHED)


def has_socket(port: int, state: str) -> bool:
    """True as well where the kernel does not say."""
    tables = [table.read_text() for table in Path("/proc/net").glob("tcp*")]
    row = rf"^ *\d+: \w+:{port:04X} \S+ {state} "
    return not tables or any(re.search(row, table, re.MULTILINE) for table in tables)


if __name__ == "__main__" and not drain(int(sys.argv[1]), float(sys.argv[2])):
    sys.exit("Requests were still running at drain.timeout")  # The kubelet posts an Event.
