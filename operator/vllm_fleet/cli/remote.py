"""One VLLMDeployment or CUDAMigration in a live cluster: finding, reading and following it."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from pydantic import TypeAdapter, ValidationError

from vllm_fleet.api.base import Duration, Manifest, seconds
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.migration import CUDAMigration
from vllm_fleet.api.names import GROUP
from vllm_fleet.api.steering import Steered
from vllm_fleet.api.validation import describe
from vllm_fleet.cli import terminal
from vllm_fleet.cli.errors import CommandError
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.errors import Expired, Forbidden, KubeError, Silent, Unauthorized
from vllm_fleet.clients.kube.resources import CUDA_MIGRATIONS, VLLM_DEPLOYMENTS, Resource
from vllm_fleet.clients.kube.tasks import backoff

_FIRST_RETRY_SECONDS = 0.1
_LONGEST_RETRY_SECONDS = 2.0

_DEPLOYMENT_KINDS = ("vllm", "vllmdeployment", "vllmdeployments")
_MIGRATION_KINDS = ("migration", "migrations", "cudamigration", "cudamigrations")

Kind = TypeVar("Kind", bound=Steered)


def parse_as(model: type[Kind], manifest: Manifest) -> Kind:
    try:
        return model.model_validate(manifest)  # type: ignore[return-value]
    except ValidationError as error:
        name = manifest["metadata"]["name"]
        raise CommandError(f"cannot read the {model.__name__} {name}: {describe(error)}") from error


@dataclass(frozen=True)
class Remote(Generic[Kind]):
    """One object, and the connection that reaches it."""

    model: type[Kind]
    resource: Resource
    kube: Kube
    namespace: str
    """Empty for a kind that has none."""
    name: str

    def parse(self, manifest: Manifest) -> Kind:
        return parse_as(self.model, manifest)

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


@dataclass(frozen=True)
class Connection:
    """The options that say where an object is."""

    kubeconfig: str | None
    context: str | None
    namespace: str | None = None

    @asynccontextmanager
    async def deployment(self, reference: str) -> AsyncIterator[Remote[VLLMDeployment]]:
        name = _name_in(reference, _DEPLOYMENT_KINDS, "VLLMDeployment: write NAME or vllm/NAME")
        async with Kube.connect(kubeconfig=self.kubeconfig, context=self.context) as kube:
            yield Remote(VLLMDeployment, VLLM_DEPLOYMENTS, kube, self.namespace or kube.namespace, name)

    @asynccontextmanager
    async def migration(self, reference: str) -> AsyncIterator[Remote[CUDAMigration]]:
        name = migration_name(reference)
        if self.namespace:
            # Ignoring it would mislead: `-n ml abort` would still reach every namespace.
            raise CommandError("a migration takes no --namespace: it spans the cluster")
        async with Kube.connect(kubeconfig=self.kubeconfig, context=self.context) as kube:
            yield Remote(CUDAMigration, CUDA_MIGRATIONS, kube, "", name)


def names_a_migration(reference: str) -> bool:
    return _kind_in(reference) in _MIGRATION_KINDS


def migration_name(reference: str) -> str:
    return _name_in(reference, _MIGRATION_KINDS, "CUDAMigration: write migration/NAME")


def _kind_in(reference: str) -> str:
    return reference.rpartition("/")[0].lower().removesuffix(f".{GROUP}")


def _name_in(reference: str, kinds: Sequence[str], expected: str) -> str:
    _, slash, name = reference.rpartition("/")
    if not name or (slash and _kind_in(reference) not in kinds):
        raise CommandError(f"{reference!r} names no {expected}")
    return name


def read_timeout(text: str) -> float | None:
    """In seconds, which is also what a bare number means. None is no limit, which kubectl spells 0."""
    try:
        duration = TypeAdapter(Duration).validate_python(text if text[-1:].isalpha() else f"{text}s")
    except ValidationError as error:
        raise CommandError(f"--timeout must be a duration such as 90s or 1h30m, not {text!r}") from error
    return seconds(duration) or None
