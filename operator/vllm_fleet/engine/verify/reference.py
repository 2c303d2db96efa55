"""What a revision computes for the built-in prompts, kept for when none of its pods can be asked."""

import json

import aiohttp

from vllm_fleet.engine.client import Engine
from vllm_fleet.engine.endpoint import Endpoint


async def record_reference(session: aiohttp.ClientSession, endpoint: Endpoint) -> str:
    """Raises `EngineError`."""
    model = await Engine(session, endpoint).discover()
    return json.dumps({"format": 1, "kind": model.kind})
