"""A migration and its deployments, from a cluster or from a saved file."""

from collections.abc import Iterable, Sequence

from vllm_fleet.api.base import Manifest, section
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.migration import CUDAMigration
from vllm_fleet.cli import terminal
from vllm_fleet.cli.errors import CommandError
from vllm_fleet.cli.files.documents import read_objects, source_name
from vllm_fleet.cli.remote import Remote, parse_as
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.errors import Forbidden, NotFound
from vllm_fleet.clients.kube.resources import CUDA_MIGRATIONS, VLLM_DEPLOYMENTS
from vllm_fleet.util.text import some

Found = tuple[CUDAMigration, dict[tuple[str, str], VLLMDeployment]]


async def from_cluster(name: str | None, kubeconfig: str | None, context: str | None) -> Found:
    async with Kube.connect(kubeconfig=kubeconfig, context=context) as kube:
        if name:
            migration = await Remote(CUDAMigration, CUDA_MIGRATIONS, kube, "", name).read()
        else:
            try:
                migration = _chosen(await kube.list(CUDA_MIGRATIONS), None, "the cluster")
            except NotFound as error:
                raise CommandError("the cluster has no CUDAMigration CRD; see `vllm-fleet crds`") from error
        try:
            return _with_members(migration, await kube.list(VLLM_DEPLOYMENTS))
        except Forbidden:
            terminal.note("you may not list VLLMDeployments everywhere, so the thresholds are left out")
            return migration, {}


def from_files(name: str | None, paths: Sequence[str]) -> Found:
    objects = [each for path in paths for each in read_objects(path)]
    migrations, deployments = (
        [each for each in objects if each.get("kind") == resource.kind]
        for resource in (CUDA_MIGRATIONS, VLLM_DEPLOYMENTS)
    )
    place = ", ".join(map(source_name, paths))
    if not all("name" in section(each, "metadata") for each in migrations + deployments):
        raise CommandError(f"{place} has an object with no metadata.name")
    return _with_members(_chosen(migrations, name, place), deployments)


def _chosen(manifests: list[Manifest], name: str | None, place: str) -> CUDAMigration:
    names = [str(each["metadata"]["name"]) for each in manifests]
    if not names or (name and name not in names):
        raise CommandError(f"{place} has no CUDAMigration {name or ''}".strip())
    if not name and len(set(names)) > 1:
        raise CommandError(f"{place} has several CUDAMigrations, so name one: {some(names, 10)}")
    return parse_as(CUDAMigration, manifests[names.index(name or names[0])])


def _with_members(migration: CUDAMigration, manifests: Iterable[Manifest]) -> Found:
    members = {member.key for member in migration.status.deployments}
    keyed = {
        (str(m["metadata"].get("namespace", "default")), str(m["metadata"]["name"])): m for m in manifests
    }
    return migration, {key: parse_as(VLLMDeployment, each) for key, each in keyed.items() if key in members}
