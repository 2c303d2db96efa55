"""The life of one pod: volumes, containers in order, status, and the final delete."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator

from e2e.lab.agent.container import Container
from e2e.lab.agent.images import ImageStore
from e2e.lab.agent.sandbox import Sandbox
from e2e.lab.agent.status import pod_status
from e2e.lab.api import ApiError, Object

logger = logging.getLogger(__name__)

_MOUNT_RETRY_PERIOD = 0.5
_VOLUME_REFRESH_PERIOD = 10  # For ConfigMaps and Secrets. A change to the pod itself shows at once.


class PodWorker:
    def __init__(self, sandbox: Sandbox, images: ImageStore) -> None:
        self._sandbox = sandbox
        spec = sandbox.pod["spec"]
        self._init = [
            Container(sandbox, images, each, is_init=True) for each in spec.get("initContainers", [])
        ]
        self._main = [Container(sandbox, images, each, is_init=False) for each in spec["containers"]]
        self._written: Object = {}
        self._finished = False
        self._pod_changed = asyncio.Event()
        self._deleting = asyncio.Event()
        self._grace_revoked = asyncio.Event()
        self.update(sandbox.pod)
        self._task = asyncio.create_task(self._live())

    def update(self, pod: Object) -> None:
        before, after = self._sandbox.pod["metadata"], pod["metadata"]
        self._sandbox.pod = pod
        self._sandbox.status_changed.set()  # A readiness gate may have moved.
        if any(before.get(key) != after.get(key) for key in ("labels", "annotations")):
            self._pod_changed.set()
        if "deletionTimestamp" in after:
            self._deleting.set()
        if after.get("deletionGracePeriodSeconds") == 0:
            self._grace_revoked.set()

    def kill(self) -> None:
        self._task.cancel()

    async def _live(self) -> None:
        sandbox = self._sandbox
        try:
            async with sandbox.opened(), asyncio.TaskGroup() as tasks:
                publishing = tasks.create_task(self._publish_status())
                stopping = tasks.create_task(self._stop_on(self._deleting))
                killing = tasks.create_task(self._stop_on(self._grace_revoked))
                if await self._mount_volumes():
                    refreshing = tasks.create_task(self._refresh_volumes())
                    await self._run_containers()
                    refreshing.cancel()
                stopping.cancel()
                killing.cancel()
                self._finished = True
                sandbox.status_changed.set()
                await publishing
            await self._deleting.wait()
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": sandbox.uid}}
            with _unless_pod_is_gone():
                path = sandbox.api.path("Pod", sandbox.name, sandbox.namespace)
                await asyncio.to_thread(sandbox.api.request, "DELETE", path, options)
        except Exception:
            logger.exception("%s/%s: the worker failed", sandbox.namespace, sandbox.name)

    async def _run_containers(self) -> None:
        async with asyncio.TaskGroup() as sidecars:
            if await self._initialize(sidecars):
                async with asyncio.TaskGroup() as tasks:
                    for container in self._main:
                        tasks.create_task(container.run())
            if not self._deleting.is_set():  # Sidecars do not keep a finished pod running.
                await self._stop(self._sandbox.pod["spec"]["terminationGracePeriodSeconds"])

    async def _initialize(self, sidecars: asyncio.TaskGroup) -> bool:
        """An init container must succeed before the next one starts. A sidecar need only have started."""
        for container in self._init:
            if container.is_sidecar:
                started = asyncio.create_task(container.has_started.wait())
                running = sidecars.create_task(container.run())
                try:
                    await asyncio.wait([started, running], return_when=asyncio.FIRST_COMPLETED)
                finally:
                    started.cancel()
                if running.done():
                    return False
            elif not await container.run():
                return False
        return True

    async def _stop_on(self, trigger: asyncio.Event) -> None:
        await trigger.wait()
        await self._stop(self._sandbox.pod["metadata"]["deletionGracePeriodSeconds"])

    async def _stop(self, grace: float) -> None:
        """Sidecars stop after the other containers, the last one first."""
        everyone = self._init + self._main
        await asyncio.gather(
            *(
                container.stop(grace, after=everyone[index + 1 :] if container.is_sidecar else ())
                for index, container in enumerate(everyone)
            )
        )

    async def _mount_volumes(self) -> bool:
        while not self._deleting.is_set():
            if await self._sync_volumes():
                return True
            await asyncio.sleep(_MOUNT_RETRY_PERIOD)
        return False

    async def _refresh_volumes(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_VOLUME_REFRESH_PERIOD):
                    await self._pod_changed.wait()
            self._pod_changed.clear()
            await self._sync_volumes()

    async def _sync_volumes(self) -> bool:
        syncing = asyncio.create_task(asyncio.to_thread(self._sandbox.volumes.sync, self._sandbox.pod))
        try:
            await asyncio.shield(syncing)
        except (LookupError, ApiError) as error:
            await self._sandbox.report("FailedMount", str(error))
            return False
        except asyncio.CancelledError:
            # A thread cannot be cancelled, and it must not write after the sandbox has been removed.
            await asyncio.gather(syncing, return_exceptions=True)
            raise
        return True

    async def _publish_status(self) -> None:
        """The only writer of the status, so that writes stay in order. Ends after the final one."""
        sandbox, finished = self._sandbox, False
        while not finished:
            await sandbox.status_changed.wait()
            sandbox.status_changed.clear()
            finished = self._finished
            init, main = ([container.status for container in group] for group in (self._init, self._main))
            status = pod_status(sandbox.pod, init, main, self._written, finished) | sandbox.addresses
            if status != self._written:
                patch = {"metadata": {"uid": sandbox.uid}, "status": status}
                with _unless_pod_is_gone():
                    await asyncio.to_thread(
                        sandbox.api.patch,
                        "Pod",
                        sandbox.name,
                        sandbox.namespace,
                        patch,
                        "status",
                        strategic=True,
                    )
                self._written = status


@contextlib.contextmanager
def _unless_pod_is_gone() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status not in (404, 409):  # A conflict means that a new pod has taken the name.
            raise
