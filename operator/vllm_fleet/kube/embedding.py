"""How kopf runs inside a process of ours, be it the operator or the webhook."""

from itertools import repeat
from typing import Any

import kopf

from vllm_fleet.kube.client import Kube
from vllm_fleet.kube.login import connection_info


def kopf_registry(kube: Kube) -> kopf.OperatorRegistry:
    """With no handler yet but the login."""
    registry = kopf.OperatorRegistry()

    @kopf.on.login(registry=registry)
    async def login(**_: Any) -> kopf.ConnectionInfo:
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
    return tuned
