"""Clients that create pods as fast as the API server answers, and time each creation."""

import asyncio
import json
import ssl
import time
from pathlib import Path

import aiohttp

from e2e.lab import LabError
from e2e.lab.api import Object


def connect(kubeconfig: Path) -> aiohttp.ClientSession:
    config = json.loads(kubeconfig.read_text())
    cluster = config["clusters"][0]["cluster"]
    tls = ssl.create_default_context(cafile=cluster["certificate-authority"])
    return aiohttp.ClientSession(
        cluster["server"],
        connector=aiohttp.TCPConnector(ssl=tls, keepalive_timeout=600),
        headers={
            "Authorization": f"Bearer {config['users'][0]['user']['token']}",
            "Content-Type": "application/json",
        },
    )


async def create_pods(
    session: aiohttp.ClientSession, pod: Object, count: int, clients: int
) -> tuple[list[float], list[Object]]:
    """The seconds that each creation took, and the pods as they were stored."""
    path, body = f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods", json.dumps(pod).encode()
    remaining = iter(range(count))
    seconds: list[float] = []
    replies: list[bytes] = []

    async def client() -> None:
        for _ in remaining:
            started = time.perf_counter()
            async with session.post(path, data=body) as response:
                reply = await response.read()
            seconds.append(time.perf_counter() - started)
            if response.status != 201:
                raise LabError(f"The API server refused a pod: {reply.decode()}")
            replies.append(reply)

    await asyncio.gather(*(client() for _ in range(clients)))
    return seconds, [json.loads(reply) for reply in replies]
