"""Asks the hub about the model that a pod would load."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from vllm_fleet.api.findings import Finding
from vllm_fleet.cli.errors import CommandError
from vllm_fleet.clients.hub.client import HubClient
from vllm_fleet.compat.models.model import ModelFacts
from vllm_fleet.compat.models.source import TOKEN_VARIABLES, HubError, ModelRequest
from vllm_fleet.manifests.launch import launch_with


def described_launch(model: str | None, arguments: Sequence[str], env: Mapping[str, str]) -> ModelRequest:
    """The pod that the command line describes."""
    container = {"env": [{"name": name, "value": value} for name, value in env.items()]}
    launch = launch_with(arguments, container)
    if launch.name and (model or launch.name) != launch.name:
        raise CommandError(f"--model is {model}, and vLLM's arguments name {launch.name}")
    return replace(launch, name=model or launch.name)


class ModelReader:
    def __init__(self, hub: HubClient) -> None:
        self._hub = hub
        self._token = next(filter(None, map(os.environ.get, TOKEN_VARIABLES)), None)
        self._is_down = False

    async def read(self, request: ModelRequest, *, is_a_pod: bool) -> ModelFacts | Finding:
        """The user's own token stands in for a pod's, but only for a pod that has one."""
        if not request.is_on_a_hub:
            return ModelFacts()
        if note := request.skipped(self._hub.endpoint):
            return note
        token = self._token if request.has_token or not is_a_pod else None
        if not is_a_pod:
            env = dict(request.settings.env)
            token = next(filter(None, map(env.get, TOKEN_VARIABLES)), token)
            given = ((TOKEN_VARIABLES[0], None),) if token else ()
            request = replace(request, settings=replace(request.settings, env=given))
        answer = (
            HubError.UNREACHABLE
            if self._is_down
            else await self._hub.describe(request.name, request.revision, token)
        )
        if isinstance(answer, ModelFacts):
            return answer
        self._is_down = answer is HubError.UNREACHABLE  # One wait is enough for a folder of manifests.
        return request.unanswered(answer, asked_as_the_pod=not (is_a_pod and request.has_token))
