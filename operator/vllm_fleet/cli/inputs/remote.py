"""One object of ours in a live cluster: reading and following it."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from pydantic import ValidationError

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.errors import describe
from vllm_fleet.api.migration import CUDAMigration
from vllm_fleet.cli import terminal
from vllm_fleet.cli.errors import CommandError
from vllm_fleet.clients.kube.backoff import backoff
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.errors import Expired, Forbidden, KubeError, Silent, Unauthorized
from vllm_fleet.clients.kube.resources import Resource

_FIRST_RETRY_SECONDS = 0.1
_LONGEST_RETRY_SECONDS = 2.0

Kind = TypeVar("Kind", bound=VLLMDeployment | CUDAMigration)


def parse_as(model: type[Kind], manifest: Manifest) -> Kind:
    try:
        return model.model_validate(manifest)  # type: ignore[return-value]
    except ValidationError as error:
        name = manifest["metadata"]["name"]
        raise CommandError(f"cannot read the {model.__name__} {name}: {describe(error)}") from error


@dataclass(frozen=True)
class RemoteObject(Generic[Kind]):
    """One object, and the connection that reaches it."""

    resource: ClassVar[Resource]

    kube: Kube
    namespace: str
    """Empty for a kind that has none."""
    name: str

    def parse(self, manifest: Manifest) -> Kind:
        raise NotImplementedError

    async def manifest(self) -> Manifest:
        if manifest := await self.kube.get(self.resource, self.name, self.namespace):
            return manifest
        place = f" in the namespace {self.namespace}" if self.namespace else ""
        raise CommandError(f"there is no {self.resource.kind} {self.name}{place}")

    async def read(self) -> Kind:
        return self.parse(await self.manifest())

    async def follow(self) -> AsyncGenerator[Kind]:
        """Its state now and after each change, possibly repeated. Raises CommandError once it is deleted."""
        first = await self.read()
        yield first
        async with aclosing(self._through_outages()) as manifests:
            async for manifest in manifests:
                latest = self.parse(manifest) if manifest else None
                if latest is None or latest.metadata.uid != first.metadata.uid:
                    raise CommandError(f"the {self.resource.kind} {self.name} was deleted")
                yield latest

    async def _through_outages(self) -> AsyncGenerator[Manifest | None]:
        attempts, is_cut_off = 0, False
        while True:
            try:
                # For a user who may only get it, this loop amounts to polling.
                yield await self.kube.get(self.resource, self.name, self.namespace)
                is_cut_off = False
                with suppress(Expired, Forbidden, Silent):
                    async with aclosing(self._watch()) as manifests:
                        async for manifest in manifests:
                            yield manifest
            except (Forbidden, Unauthorized):
                raise
            except KubeError as error:
                if not is_cut_off:
                    terminal.note(f"{error}; trying again")
                is_cut_off = True
            attempts += 1
            await asyncio.sleep(backoff(attempts, first=_FIRST_RETRY_SECONDS, longest=_LONGEST_RETRY_SECONDS))

    async def _watch(self) -> AsyncGenerator[Manifest | None]:
        only_it = f"metadata.name={self.name}"
        # From a list's version, since the object's own may be too old to watch from.
        pages = [page async for page in self.kube.pages(self.resource, self.namespace, fields=only_it)]
        yield next((item for items, _ in pages for item in items), None)
        watch = self.kube.watch(self.resource, self.namespace, since=pages[-1][1], fields=only_it)
        async with aclosing(watch) as events:
            async for kind, manifest in events:
                if kind != "BOOKMARK":
                    yield None if kind == "DELETED" else manifest
