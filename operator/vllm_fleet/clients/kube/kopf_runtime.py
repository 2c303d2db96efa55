"""How kopf runs inside a process of ours, be it the operator or the webhook."""

import asyncio
from collections.abc import Collection
from itertools import chain, repeat
from typing import Any

import kopf

from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.login import connection_info

RELOGIN_SECONDS = 1.0


def kopf_registry(kube: Kube) -> kopf.OperatorRegistry:
    """With no handler yet but the login."""
    registry = kopf.OperatorRegistry()
    # kopf logs in again at once after each 401, so one that lasts would have it spin.
    pauses = chain([0], repeat(RELOGIN_SECONDS))

    @kopf.on.login(registry=registry)
    async def login(**_: Any) -> kopf.ConnectionInfo:
        await asyncio.sleep(next(pauses))
        return await connection_info(kube)

    return registry


def kopf_settings() -> kopf.OperatorSettings:
    tuned = kopf.OperatorSettings()
    tuned.posting.enabled = False
    # Scanning needs the right to watch namespaces and CRDs.
    tuned.scanning.disabled = True
    tuned.watching.server_timeout = 300
    tuned.watching.client_timeout = 330
    tuned.watching.connect_timeout = 10
    tuned.watching.chunk_size = 500
    # Each object's worker holds its last event in memory for this long.
    tuned.queueing.idle_timeout = 0.05
    # By default kopf ends the process after a minute without an API server. We wait for it.
    tuned.networking.error_backoffs = repeat(2)
    # Or it would send the process a SIGKILL, ten minutes after its own tasks have ended.
    tuned.process.ultimate_exiting_timeout = None
    return tuned


async def supervise(tasks_of_kopf: Collection[asyncio.Task[None]]) -> None:
    """Not kopf.run_tasks, which would wait 5 s for our own tasks as well, and then cancel them."""
    try:
        await asyncio.wait(tasks_of_kopf, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks_of_kopf:
            task.cancel()
        await asyncio.wait(tasks_of_kopf)
    for task in tasks_of_kopf:
        if not task.cancelled():
            task.result()
