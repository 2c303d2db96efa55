"""CUDAMigrations in a live cluster: finding, reading and following them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.migration import CUDAMigration
from vllm_fleet.api.names import GROUP
from vllm_fleet.cli.errors import CommandError
from vllm_fleet.cli.inputs.remote import RemoteObject, parse_as
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.resources import CUDA_MIGRATIONS

_KINDS = ("migration", "migrations", "cudamigration", "cudamigrations")


class RemoteMigration(RemoteObject[CUDAMigration]):
    resource = CUDA_MIGRATIONS

    def parse(self, manifest: Manifest) -> CUDAMigration:
        return parse_as(CUDAMigration, manifest)


@dataclass(frozen=True)
class MigrationSource:
    kubeconfig: str | None
    context: str | None
    namespace: str | None

    @asynccontextmanager
    async def open(self, reference: str) -> AsyncIterator[RemoteMigration]:
        name = migration_name(reference)
        if self.namespace:
            # Ignoring it would mislead: `-n ml abort` would still reach every namespace.
            raise CommandError("a migration takes no --namespace: it spans the cluster")
        async with Kube.connect(kubeconfig=self.kubeconfig, context=self.context) as kube:
            yield RemoteMigration(kube, "", name)


def names_a_migration(reference: str) -> bool:
    return reference.rpartition("/")[0].lower().removesuffix(f".{GROUP}") in _KINDS


def migration_name(reference: str) -> str:
    _, slash, name = reference.rpartition("/")
    if not name or (slash and not names_a_migration(reference)):
        raise CommandError(f"{reference!r} names no CUDAMigration: write migration/NAME")
    return name
