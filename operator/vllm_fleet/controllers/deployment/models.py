"""Asks the hub about a new revision's model, with the pod's own token, and waits only briefly."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from itertools import count
from typing import NamedTuple

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.deployment import Metadata
from vllm_fleet.api.findings import Finding
from vllm_fleet.clients.hub.client import HubClient
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.errors import KubeError
from vllm_fleet.clients.kube.tasks import backoff
from vllm_fleet.compat.models.model import ModelFacts
from vllm_fleet.compat.models.source import HUB_VARIABLES, TOKEN_VARIABLES, HubError, ModelRequest
from vllm_fleet.controllers.deployment.environment import has_its_sources, read_variable, read_variables
from vllm_fleet.controllers.jobs import Jobs
from vllm_fleet.manifests.launch import launch_of
from vllm_fleet.manifests.pod import pod_template, vllm_container
from vllm_fleet.manifests.revision import Revision, inherited_commit
from vllm_fleet.rollout.model_review import HubAnswer

HUB_WAIT_SECONDS = 2.0
FIRST_RETRY_SECONDS = 2.0
LONGEST_RETRY_SECONDS = 60.0
# Nothing waits for the answer beyond HUB_WAIT_SECONDS, so a slow hub can have its time.
HUB_TIMEOUT_SECONDS = 120.0
# Later, the branch may have moved on from what the running pods loaded.
LATE_PIN = timedelta(hours=1)


class _Reply(NamedTuple):
    answer: ModelFacts | Finding
    is_elsewhere: bool = False
    """The pod uses another hub, whose commits are not ours."""


class Models:
    def __init__(self, kube: Kube, hub: HubClient, jobs: Jobs) -> None:
        self._kube = kube
        self._hub = hub
        self._jobs = jobs

    def consult(
        self, owner: Metadata, draft: Revision, kept: Collection[Revision]
    ) -> tuple[Revision, HubAnswer]:
        """The draft, pinned to a commit if one is known, and the hub's answer so far."""
        container = vllm_container(pod_template(owner.name, draft))
        request = launch_of(container)
        if request is None or not request.is_on_a_hub:
            return draft, ModelFacts()
        in_extra_args = request.settings.has("--revision") and not draft.inputs.model.revision
        may_pin = request.may_be_pinned and not in_extra_args
        commit = inherited_commit(draft, kept) if may_pin else None
        if not request.must_be_looked_up and (note := request.skipped(self._hub.endpoint)):
            # A cache that was filled by commit knows no branch, so a pod that goes offline still needs it.
            return replace(draft, commit=None if request.names_a_hub else commit), note
        work = partial(self._keep_asking, owner.namespace, container, request, commit or request.revision)
        reply = self._jobs.result((owner.namespace, owner.name), (owner.uid, "model", draft.hash), work)
        answer = reply.answer if reply else None
        if reply and reply.is_elsewhere:
            commit = None
        elif may_pin and isinstance(answer, ModelFacts):
            commit = commit or answer.commit
        # After a restart, what the hub said before stands until it answers again.
        recorded = next((revision.model for revision in kept if revision.hash == draft.hash), None)
        return replace(
            draft, commit=commit, model=answer if isinstance(answer, ModelFacts) else recorded
        ), answer

    def pinned_late(self, owner: Metadata, started: Revision, age: timedelta) -> Revision:
        """For its later pods, if the hub had not answered when it started. `age` is its oldest pod's."""
        if started.commit or started.model or age > LATE_PIN:
            return started
        return replace(started, commit=self.consult(owner, started, ())[0].commit)

    async def _keep_asking(
        self,
        namespace: str,
        container: Manifest,
        written: ModelRequest,
        revision: str,
        report: Callable[[_Reply], None],
    ) -> None:
        too_slow = _Reply(written.unanswered(HubError.UNREACHABLE, asked_as_the_pod=True))
        timer = asyncio.get_running_loop().call_later(HUB_WAIT_SECONDS, report, too_slow)
        try:
            for failures in count(1):
                request = await self._as_the_pod_sees_it(namespace, container, written)
                if note := request.skipped(self._hub.endpoint):
                    timer.cancel()
                    report(_Reply(note, request.names_a_hub))
                    if request is not written:
                        return None
                else:
                    token = await self._token(namespace, container)
                    answer = await self._hub.describe(request.name, revision, token)
                    timer.cancel()
                    if isinstance(answer, ModelFacts):
                        return report(_Reply(answer))
                    # Once the hub has spoken, an outage does not overrule it.
                    if failures == 1 or answer is not HubError.UNREACHABLE:
                        as_the_pod = bool(token) or not request.has_token
                        report(_Reply(request.unanswered(answer, asked_as_the_pod=as_the_pod)))
                await asyncio.sleep(
                    backoff(failures, first=FIRST_RETRY_SECONDS, longest=LONGEST_RETRY_SECONDS)
                )
        finally:
            timer.cancel()

    async def _as_the_pod_sees_it(
        self, namespace: str, container: Manifest, written: ModelRequest
    ) -> ModelRequest:
        """With the variables that ConfigMaps and Secrets give it, once all of those can be read."""
        if written.must_be_looked_up:
            with suppress(KubeError):
                if await has_its_sources(self._kube, namespace, container):
                    values = await read_variables(self._kube, namespace, container, HUB_VARIABLES)
                    return written.with_values(values)
        return written

    async def _token(self, namespace: str, container: Manifest) -> str | None:
        for name in TOKEN_VARIABLES:
            try:
                if token := await read_variable(self._kube, namespace, container, name):
                    return token
            except KubeError:
                return None
        return None
