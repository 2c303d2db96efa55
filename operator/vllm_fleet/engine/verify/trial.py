"""What every probe works from."""

import asyncio
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeVar

from vllm_fleet.api.checks import Check, Result
from vllm_fleet.api.rollout import Thresholds, Verify
from vllm_fleet.engine.client import Engine

T = TypeVar("T")

NO_OLD_POD = "No old pod is ready to compare with."


class OldPods(Enum):
    """What the absence of an old pod means."""

    EXPECTED = auto()
    """One should be there, and is worth waiting for."""
    REPLACED = auto()
    """None will come back: they gave way to the new pod."""
    BROKEN = auto()
    """They crash."""


@dataclass(frozen=True)
class Trial:
    target: Engine
    stable: Engine | None
    options: Verify
    thresholds: Thresholds
    prompts: Sequence[str] | None
    same_model: bool
    requantized: bool


def skipped(reason: str, *names: str) -> list[Check]:
    return [Check(name=name, result=Result.SKIPPED, message=reason) for name in names]


async def together(*requests: Awaitable[T]) -> list[T]:
    """Like `asyncio.gather`, but a failure leaves no request running."""
    tasks = [asyncio.ensure_future(request) for request in requests]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
