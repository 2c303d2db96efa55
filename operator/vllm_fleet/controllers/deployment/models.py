"""Asks the hub about a new revision's model, with the pod's own token, and waits only briefly."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from itertools import count
from typing import NamedTuple

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.deployment import Metadata
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.policy import Registries
from vllm_fleet.clients.hub import mirror
from vllm_fleet.clients.hub.client import HubClient
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.errors import KubeError
from vllm_fleet.clients.kube.tasks import backoff
from vllm_fleet.clients.registry.settings import RegistrySettings
from vllm_fleet.compat.models.arguments import model_source, tokenizer_source
from vllm_fleet.compat.models.model import ModelFacts
from vllm_fleet.compat.models.source import HUB_VARIABLES, TOKEN_VARIABLES, HubError, ModelRequest, is_hub_id
from vllm_fleet.controllers.deployment.environment import has_its_sources, read_variable, read_variables
from vllm_fleet.controllers.jobs import Jobs
from vllm_fleet.manifests.launch import launch_of
from vllm_fleet.manifests.metadata import fingerprint
from vllm_fleet.manifests.pod import pod_template, vllm_container
from vllm_fleet.manifests.revision import Revision, with_inherited_commits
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
    pinned: Revision


class Models:
    def __init__(self, kube: Kube, hub: HubClient, jobs: Jobs) -> None:
        self._kube = kube
        self._hub = hub
        self._jobs = jobs

    def consult(
        self, owner: Metadata, draft: Revision, kept: Collection[Revision], rules: Registries
    ) -> tuple[Revision, HubAnswer]:
        """The draft, pinned to the commits that are known, and the hub's answer so far."""
        container = vllm_container(pod_template(owner.name, draft))
        request = launch_of(container)
        if request is None or not request.is_on_a_hub:
            return draft, ModelFacts()
        pinned = with_inherited_commits(draft, kept) if request.may_be_pinned else draft
        settings = RegistrySettings.of(rules)
        if not request.must_be_looked_up:
            pinned = self._on_its_hub(pinned, request)
            if (note := request.skipped(self._hub.endpoint)) and not self._mirror(request, settings):
                # A cache that was filled by commit knows no branch, so an offline pod still needs it.
                return pinned, note
        work = partial(self._keep_asking, owner.namespace, container, request, pinned, settings)
        name = (owner.uid, "model", draft.hash, settings)
        answer, pinned = self._jobs.result((owner.namespace, owner.name), name, work) or (None, pinned)
        # After a restart, what the hub said before stands until it answers again.
        recorded = next((revision.model for revision in kept if revision.hash == draft.hash), None)
        model = answer if isinstance(answer, ModelFacts) else recorded
        return replace(_with_commits_of(pinned, draft), model=model), answer

    def pinned_late(self, owner: Metadata, started: Revision, age: timedelta, rules: Registries) -> Revision:
        """For its later pods, if the hub had not answered when it started. `age` is its oldest pod's."""
        if started.commit or started.model or age > LATE_PIN:
            return started
        return _with_commits_of(self.consult(owner, started, (), rules)[0], started)

    def _on_its_hub(self, pinned: Revision, request: ModelRequest) -> Revision:
        """Without the commits of a hub that the pod does not use."""
        other = request.other_hub(self._hub.endpoint)
        if pinned.hub == (None if other is None else fingerprint(other)):
            return pinned
        return replace(pinned, commit=None, tokenizer_commit=None, hub=None)

    def _mirror(self, request: ModelRequest, settings: RegistrySettings) -> str | None:
        """The pod's own hub, if that is to be asked."""
        endpoint = request.other_hub(self._hub.endpoint)
        is_of_use = request.may_be_pinned and not (request.is_offline or request.has_unseen_env)
        return endpoint if endpoint and is_of_use and mirror.may_ask(endpoint, settings) else None

    async def _keep_asking(
        self,
        namespace: str,
        container: Manifest,
        written: ModelRequest,
        pinned: Revision,
        settings: RegistrySettings,
        report: Callable[[_Reply], None],
    ) -> None:
        def too_slow() -> None:
            report(_Reply(written.unanswered(HubError.UNREACHABLE, asked_as_the_pod=True), pinned))

        timer = asyncio.get_running_loop().call_later(HUB_WAIT_SECONDS, too_slow)
        try:
            for failures in count(1):
                request = await self._as_the_pod_sees_it(namespace, container, written)
                if not request.must_be_looked_up:
                    pinned = self._on_its_hub(pinned, request)
                if note := request.skipped(self._hub.endpoint):
                    if endpoint := self._mirror(request, settings):
                        commit = pinned.commit or await mirror.commit_at(
                            endpoint, request.name, request.revision
                        )
                        pinned = replace(pinned, commit=commit, hub=commit and fingerprint(endpoint))
                        pinned = await _with_tokenizer(pinned, partial(mirror.commit_at, endpoint))
                    timer.cancel()
                    report(_Reply(note, pinned))
                    if pinned.commit if endpoint else request is not written:
                        return None
                else:
                    token = await self._token(namespace, container)
                    answer = await self._hub.describe(request.name, pinned.commit or request.revision, token)
                    if isinstance(answer, ModelFacts):
                        if request.may_be_pinned:
                            pinned = replace(pinned, commit=pinned.commit or answer.commit)
                            pinned = await _with_tokenizer(pinned, partial(self._commit, token))
                        return report(_Reply(answer, pinned))
                    timer.cancel()
                    # Once the hub has spoken, an outage does not overrule it.
                    if failures == 1 or answer is not HubError.UNREACHABLE:
                        as_the_pod = bool(token) or not request.has_token
                        report(_Reply(request.unanswered(answer, asked_as_the_pod=as_the_pod), pinned))
                await asyncio.sleep(
                    backoff(failures, first=FIRST_RETRY_SECONDS, longest=LONGEST_RETRY_SECONDS)
                )
        finally:
            timer.cancel()

    async def _commit(self, token: str | None, name: str, revision: str) -> str | None:
        answer = await self._hub.describe(name, revision, token)
        return answer.commit if isinstance(answer, ModelFacts) else None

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


async def _with_tokenizer(pinned: Revision, ask: Callable[[str, str], Awaitable[str | None]]) -> Revision:
    name, revision = source = tokenizer_source(pinned.inputs)
    is_its_own = source != model_source(pinned.inputs) and is_hub_id(name)
    if not (pinned.commit and is_its_own) or pinned.tokenizer_commit:
        return pinned
    return replace(pinned, tokenizer_commit=await ask(name, revision or "main"))


def _with_commits_of(pinned: Revision, revision: Revision) -> Revision:
    return replace(revision, commit=pinned.commit, tokenizer_commit=pinned.tokenizer_commit, hub=pinned.hub)
