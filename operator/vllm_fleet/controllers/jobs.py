"""Slow work, such as reading a registry, done beside the reconcile loop so that it delays nobody else."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from vllm_fleet.cluster.records import Key

logger = logging.getLogger(__name__)

T = TypeVar("T")

# Does the work, and calls its argument with each result. It may report once, or many times.
Work = Callable[[Callable[[T], None]], Awaitable[None]]

_RESTART_SECONDS = 10.0


@dataclass
class _Job(Generic[T]):
    task: asyncio.Task[None] | None = None
    result: T | None = None
    wanted: bool = True


class Jobs:
    """A job lives for as long as each reconcile of its deployment asks for it."""

    def __init__(self, wake: Callable[[Key], None]) -> None:
        self._wake = wake
        self._jobs: dict[Key, dict[Hashable, _Job[Any]]] = defaultdict(dict)

    def result(self, key: Key, name: Hashable, work: Work[T]) -> T | None:
        """The latest result of the job, starting it if need be. A new result wakes the deployment."""
        job: _Job[T] = self._jobs[key].setdefault(name, _Job())
        job.wanted = True
        if job.task is None:
            job.task = asyncio.create_task(self._run(key, job, work))
        return job.result

    def sweep(self, key: Key) -> None:
        """Cancels the deployment's jobs that nobody has asked for since the last sweep."""
        jobs = self._jobs[key]
        for name, job in list(jobs.items()):
            if not job.wanted and job.task:
                job.task.cancel()
                del jobs[name]
            job.wanted = False
        if not jobs:
            del self._jobs[key]

    def forget(self, key: Key) -> None:
        for job in self._jobs.pop(key, {}).values():
            if job.task:
                job.task.cancel()

    def cancel_all(self) -> None:
        for key in list(self._jobs):
            self.forget(key)

    async def _run(self, key: Key, job: _Job[T], work: Work[T]) -> None:
        def report(result: T) -> None:
            if result != job.result:
                job.result = result
                self._wake(key)

        while True:
            try:
                return await work(report)
            except Exception:
                logger.exception("A background job of %s/%s failed, and will start again", *key)
                await asyncio.sleep(_RESTART_SECONDS)
