"""Streams chats through one server, with and without the middleware in turns."""

import argparse
import asyncio
import json
import socket
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import aiohttp

from e2e.benchmarks.exiting import exit_with
from e2e.benchmarks.middleware import switch
from e2e.framework.installation import answers_ok
from e2e.framework.pod_files import UID, PodFiles
from e2e.lab.isolation import PROJECT_ROOT
from e2e.lab.process import Processes
from e2e.real_vllm import cpu_build
from vllm_fleet.api.names import POD_HEADER, REQUEST_LOG_PATH
from vllm_fleet.rollout.analysis.request_log import Page, ReplyOutcome

LIMIT = 0.10
CLIENTS, TOKENS = 32, 256
_GPU = {"product": "NVIDIA H100", "driver": "580.65.06", "capability": "9.0", "memory_mib": 81559, "count": 1}
_TINY = {"num_hidden_layers": 1, "hidden_size": 64, "num_attention_heads": 1, "num_key_value_heads": 1}
_SIMULATED = {"LAB_GPU": json.dumps(_GPU), "LAB_LOAD_SECONDS": "0", "LAB_TOKEN_SECONDS": "0.01"}


def command(real: bool) -> list[str]:
    if not real:
        return [sys.executable, "-m", "e2e.engine", "serve", "org/model"]
    cpu_build.ensure_installed(cpu_build.VERSION)
    # One narrow layer of random weights, so that a CPU makes enough tokens. The API server is unchanged.
    model = [
        str(cpu_build.model_path("chat")),
        "--load-format=dummy",
        f"--hf-overrides={json.dumps(_TINY)}",
    ]
    return [
        *cpu_build.command(),
        "serve",
        *model,
        "--dtype=float32",
        "--max-model-len=1024",
        "--enforce-eager",
    ]


async def cpu_per_token(session: aiohttp.ClientSession, turn: int, wrapped: bool) -> float:
    async def clock() -> float:
        async with session.get(switch.CLOCK_PATH) as response:
            return float(await response.text())

    async def chat(client: int) -> None:
        question = f"{turn} {wrapped} {client}. " + "Tell me about the weather in the mountains. " * 20
        body = {"model": "chat", "messages": [{"role": "user", "content": question}], "stream": True}
        body |= {"max_tokens": TOKENS, "ignore_eos": True, "temperature": 0}
        headers = {switch.HEADER: str(wrapped)}
        async with session.post("/v1/chat/completions", json=body, headers=headers) as response:
            if b'"finish_reason":"length"' not in (reply := await response.read()):
                sys.exit(f"A stream was not whole: {reply[-300:]!r}")

    before = await clock()
    await asyncio.gather(*map(chat, range(CLIENTS)))
    if wrapped:  # Serving the log is part of the cost.
        query, headers = {"after": turn * CLIENTS}, {POD_HEADER: UID}
        async with session.get(
            REQUEST_LOG_PATH, params=query, headers=headers | {switch.HEADER: "True"}
        ) as log:
            outcomes = [each.reply.outcome for each in Page.model_validate_json(await log.read()).requests]
        if outcomes != [ReplyOutcome.OK] * CLIENTS:
            sys.exit(f"The log does not hold the {CLIENTS} streams: {outcomes}")
    return (await clock() - before) / (CLIENTS * TOKENS)


async def measure(port: int, turns: int) -> list[dict[bool, float]]:
    async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as session:
        pairs = []
        for turn in range(turns + 1):
            order = (False, True) if turn % 2 else (True, False)
            pairs.append({wrapped: await cpu_per_token(session, turn, wrapped) for wrapped in order})
        return pairs[1:]  # The first warms the server up.


def report(server: str, pairs: Sequence[dict[bool, float]]) -> float:
    without, with_it = (statistics.median(pair[side] for pair in pairs) * 1e6 for side in (False, True))
    low, added, high = statistics.quantiles((pair[True] / pair[False] - 1 for pair in pairs), n=4)
    print("| Server | Without | With | Added: median | Quartiles |\n|---|---|---|---|---|")
    print(f"| {server} | {without:.1f} µs | {with_it:.1f} µs | {added:+.1%} | {low:+.1%} to {high:+.1%} |")
    return added


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--real-vllm", action="store_true", help="in place of the simulated engine")
    parser.add_argument("--turns", type=int, default=15, choices=range(2, 1000), metavar="N")
    options = parser.parse_args()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    # In memory, as a pod's volume is.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        pod, processes = PodFiles(Path(directory)), Processes(Path(directory, "logs"))
        flags = ["--host=127.0.0.1", f"--port={port}", "--served-model-name=chat"]
        flags.append(f"--middleware={switch.__name__}.Switch")
        env = {"PYTHONPATH": f"{pod.files}:{PROJECT_ROOT}", switch.CLASSES: " ".join(pod.flags[1::2])}
        try:
            server = processes.spawn("server", [*command(options.real_vllm), *flags], _SIMULATED | env)
            server.wait_until("the server to load", lambda: answers_ok("127.0.0.1", port, "/health"), 900)
            pairs = asyncio.run(measure(port, options.turns))
        finally:
            processes.kill_all()
    name = f"vLLM {cpu_build.VERSION}" if options.real_vllm else "The simulated engine on uvicorn"
    if (added := report(name, pairs)) > LIMIT:
        sys.exit(f"The middleware adds {added:.1%}, and the target is at most {LIMIT:.0%}")
    return 0


if __name__ == "__main__":
    exit_with(main)
