"""Keeps up with the variables that a revision takes from ConfigMaps and Secrets, which we may not watch."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.deployment import Metadata
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.errors import KubeError
from vllm_fleet.compat.images.sourced_env import judged_variables, stand_in
from vllm_fleet.controllers.deployment.environment import read_variables
from vllm_fleet.controllers.jobs import Jobs
from vllm_fleet.manifests.pod import env_sources
from vllm_fleet.manifests.revision import Revision

REREAD_SECONDS = 60.0

Env = Mapping[str, str]


class SourcedEnv:
    def __init__(self, kube: Kube, jobs: Jobs) -> None:
        self._kube = kube
        self._jobs = jobs

    async def of(self, owner: Metadata, revision: Revision, *, is_started: bool) -> Env:
        """A revision's first pod waits for the answer. Later, the record stands until there is another."""
        if not (sources := env_sources(revision)):
            return {}
        if is_started:
            work = partial(self._follow, owner.namespace, sources)
            found = self._jobs.result((owner.namespace, owner.name), (owner.uid, "env", revision.hash), work)
        else:
            found = await self._read(owner.namespace, sources)
        return revision.sourced_env if found is None else found

    async def _follow(self, namespace: str, sources: Manifest, report: Callable[[Env], None]) -> None:
        while True:
            if (found := await self._read(namespace, sources)) is not None:
                report(found)
            await asyncio.sleep(REREAD_SECONDS)

    async def _read(self, namespace: str, sources: Manifest) -> Env | None:
        try:
            values = await read_variables(self._kube, namespace, sources, judged_variables())
        except KubeError:
            return None
        return {name: stand_in(name, value) for name, value in values.items()}
