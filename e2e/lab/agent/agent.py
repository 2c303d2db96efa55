"""Watches pods, and gives each one that is bound to a lab node a worker."""

import asyncio
import itertools
import logging
import signal
import threading
from pathlib import Path

from e2e.lab.agent import commands, log_server
from e2e.lab.agent.images import ImageStore
from e2e.lab.agent.pod import PodWorker
from e2e.lab.agent.sandbox import Sandbox
from e2e.lab.api import Object
from e2e.lab.credentials import Credentials
from e2e.lab.layout import Layout
from e2e.lab.nodes import HARDWARE_ANNOTATION
from e2e.lab.patient import PatientApi

logger = logging.getLogger(__name__)


class Agent:
    def __init__(self, run_directory: Path) -> None:
        self._layout = Layout(run_directory)
        self._credentials = Credentials(run_directory)
        self._api = PatientApi(self._credentials.kubeconfig("node-agent"))
        self._images = ImageStore()
        self._pod_numbers = itertools.count()
        self._workers: dict[str, PodWorker | None] = {}  # By pod UID; None for pods on other nodes.
        self._events: asyncio.Queue[tuple[str, Object] | None] = asyncio.Queue()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self._events.put_nowait, None)
        commands.install(self._layout.commands)
        threading.Thread(target=self._watch_pods, args=(loop,), daemon=True).start()
        await log_server.start(self._layout, self._credentials)
        # Leaving this loop makes asyncio cancel the workers, which kills their processes.
        while event := await self._events.get():
            await self._dispatch(*event)

    def _watch_pods(self, loop: asyncio.AbstractEventLoop) -> None:
        try:
            for event in self._api.watch("Pod"):
                loop.call_soon_threadsafe(self._events.put_nowait, event)
        except Exception:
            logger.exception("The watch on pods ended, and the agent ends with it")
            loop.call_soon_threadsafe(self._events.put_nowait, None)

    async def _dispatch(self, event_type: str, pod: Object) -> None:
        uid = pod["metadata"]["uid"]
        if event_type == "DELETED":
            if worker := self._workers.pop(uid, None):
                worker.kill()
        elif uid not in self._workers and pod["spec"].get("nodeName"):
            self._workers[uid] = await self._admit(pod)
        elif worker := self._workers.get(uid):
            worker.update(pod)

    async def _admit(self, pod: Object) -> PodWorker | None:
        node = await asyncio.to_thread(self._api.get, "Node", pod["spec"]["nodeName"])
        if node is None or HARDWARE_ANNOTATION not in node["metadata"].get("annotations", {}):
            return None
        logger.info("%s/%s: admitted", pod["metadata"]["namespace"], pod["metadata"]["name"])
        return PodWorker(Sandbox(self._api, self._layout, pod, node, next(self._pod_numbers)), self._images)
