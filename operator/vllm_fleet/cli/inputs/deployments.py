"""VLLMDeployments in a live cluster: finding, reading and following them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.names import GROUP
from vllm_fleet.cli import terminal
from vllm_fleet.cli.errors import CommandError
from vllm_fleet.cli.inputs.remote import RemoteObject, parse_as
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.errors import NotFound
from vllm_fleet.clients.kube.resources import VLLM_DEPLOYMENTS

_KINDS = ("vllm", "vllmdeployment", "vllmdeployments")


class Remote(RemoteObject[VLLMDeployment]):
    resource = VLLM_DEPLOYMENTS

    def parse(self, manifest: Manifest) -> VLLMDeployment:
        return parse(manifest)


@dataclass(frozen=True)
class DeploymentSource:
    kubeconfig: str | None
    context: str | None
    namespace: str | None

    @asynccontextmanager
    async def open(self, reference: str) -> AsyncIterator[Remote]:
        name = _name_in(reference)
        async with Kube.connect(kubeconfig=self.kubeconfig, context=self.context) as kube:
            yield Remote(kube, self.namespace or kube.namespace, name)

    async def read(self, reference: str) -> VLLMDeployment:
        async with self.open(reference) as remote:
            return await remote.read()

    async def read_all(self) -> list[VLLMDeployment]:
        async with Kube.connect(kubeconfig=self.kubeconfig, context=self.context) as kube:
            namespace = self.namespace or kube.namespace
            try:
                manifests = await kube.list(VLLM_DEPLOYMENTS, namespace)
            except NotFound as error:
                raise CommandError("the cluster has no VLLMDeployment CRD; see `vllm-fleet crds`") from error
        if not manifests:
            terminal.note(f"there is no VLLMDeployment in the namespace {namespace}")
        return [parse(manifest) for manifest in manifests]


def parse(manifest: Manifest) -> VLLMDeployment:
    return parse_as(VLLMDeployment, manifest)


def _name_in(reference: str) -> str:
    kind, slash, name = reference.rpartition("/")
    if not name or (slash and kind.lower().removesuffix(f".{GROUP}") not in _KINDS):
        raise CommandError(f"{reference!r} names no VLLMDeployment: write NAME or vllm/NAME")
    return name
