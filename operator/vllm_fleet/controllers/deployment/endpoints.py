"""How the operator calls a deployment's pods: each with the API key that it started with."""

import asyncio
import hashlib
import secrets
from contextlib import suppress
from dataclasses import replace

import aiohttp
from yarl import URL

from vllm_fleet.api.names import ACCESS_ANNOTATION, PORT
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.errors import KubeError, NotFound
from vllm_fleet.clients.kube.resources import PODS
from vllm_fleet.clients.vllm.client import EngineClient, EngineError
from vllm_fleet.clients.vllm.endpoint import Endpoint
from vllm_fleet.cluster.pods import PodInfo
from vllm_fleet.controllers.deployment.environment import read_variable
from vllm_fleet.manifests.pod import vllm_container
from vllm_fleet.rollout.due_checks import RevisionPods
from vllm_fleet.rollout.input import RolloutInput

_KEY_CHECK_SECONDS = 2


class Endpoints:
    """Of one deployment, for as long as it is being checked."""

    def __init__(self, kube: Kube, session: aiohttp.ClientSession) -> None:
        self._kube = kube
        self._session = session
        self._token = secrets.token_urlsafe()
        self._current_keys: dict[str, str | None] = {}
        self._accepted: dict[tuple[str, int], str] = {}
        """The key that each run of a pod has accepted."""
        self._granted: set[str] = set()
        """The pods that have been told our token."""

    def forget_current_keys(self) -> None:
        self._current_keys.clear()

    async def of(self, observed: RolloutInput, side: RevisionPods) -> list[Endpoint]:
        """Raises KubeError if the key's Secret cannot be read."""
        if side.revision.hash not in self._current_keys:
            container = vllm_container(side.revision.resolved.template)
            namespace = observed.deployment.metadata.namespace
            key = await read_variable(self._kube, namespace, container, "VLLM_API_KEY")
            self._current_keys[side.revision.hash] = key.strip() if key else None
        return await self._with_key(observed, side, self._current_keys[side.revision.hash])

    async def to_watch(self, observed: RolloutInput, side: RevisionPods) -> list[Endpoint]:
        """A request log needs no key, so pods are watched even while their Secret cannot be read."""
        try:
            return await self.of(observed, side)
        except KubeError:
            return await self._with_key(observed, side, None)

    async def _with_key(self, observed: RolloutInput, side: RevisionPods, key: str | None) -> list[Endpoint]:
        return await asyncio.gather(*(self._endpoint(observed, pod, key) for pod in side.pods if pod.ip))

    async def _endpoint(self, observed: RolloutInput, pod: PodInfo, key: str | None) -> Endpoint:
        assert pod.ip
        run = pod.uid, pod.restarts
        endpoint = Endpoint(
            name=pod.name,
            url=str(URL.build(scheme="http", host=pod.ip, port=PORT)).rstrip("/"),
            api_key=self._accepted.get(run, key),
            restarts=pod.restarts,
            load_seconds=pod.load_seconds,
            gpu_model=observed.gpu_model(pod) or None,
            uid=pod.uid,
            node=pod.node,
            ready=pod.ready and not pod.terminating,
            serving=pod.serves and not pod.terminating,
            has_request_log=pod.has_request_log,
        )
        if key and endpoint.ready and run not in self._accepted and pod.uid not in self._granted:
            with suppress(EngineError, TimeoutError, NotFound):
                async with asyncio.timeout(_KEY_CHECK_SECONDS):
                    is_accepted = await EngineClient(self._session, endpoint).accepts_key()
                if is_accepted:
                    self._accepted[run] = key
                elif pod.has_request_log:
                    await self._grant_access(pod)
        return replace(endpoint, access_token=self._token) if pod.uid in self._granted else endpoint

    async def _grant_access(self, pod: PodInfo) -> None:
        """The Secret has changed since the pod started, and only the pod still knows its key."""
        annotations = {ACCESS_ANNOTATION: hashlib.sha256(self._token.encode()).hexdigest()}
        patch = {"metadata": {"uid": pod.uid, "annotations": annotations}}
        await self._kube.patch(PODS, pod.name, pod.namespace, patch)
        self._granted.add(pod.uid)
