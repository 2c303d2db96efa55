"""Gathers what `audit` needs: its what-if flags, the workloads and their images."""

from collections.abc import Sequence

from pydantic import TypeAdapter, ValidationError

from vllm_fleet.api.policy import DriverVersion
from vllm_fleet.cli import terminal
from vllm_fleet.cli.errors import CommandError
from vllm_fleet.cli.inputs.cluster import live_cluster
from vllm_fleet.cli.inputs.image_lookups import sight_all
from vllm_fleet.cli.workload_inventory import read_workloads
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.registry.client import RegistrySettings
from vllm_fleet.compat.nodes.fleet import Fleet
from vllm_fleet.compat.tables import is_newer_than_table, known_branches
from vllm_fleet.compat.versions import Version
from vllm_fleet.util.text import some
from vllm_fleet.workloads.audit.report import Audit, take_audit
from vllm_fleet.workloads.audit.risks import Auditor
from vllm_fleet.workloads.audit.what_if import WhatIf, pool_names

_POOLS_SHOWN = 20


async def run_audit(
    what_if: WhatIf, namespace: str | None, kubeconfig: str | None, context: str | None
) -> Audit:
    async with Kube.connect(kubeconfig=kubeconfig, context=context) as kube:
        cluster = await live_cluster(kube)
        policy, fleet = cluster.policy, cluster.fleet
        _check_pools(what_if, fleet)
        inventory = await read_workloads(kube, namespace)
        pods = ((owner.namespace, each.pod) for owner, own in inventory.workloads().items() for each in own)
        images = await sight_all(kube, RegistrySettings.of(policy.registries), pods)
    then = what_if.auditor(policy, fleet) if what_if.pools else None
    return take_audit(inventory, images, Auditor.of(policy, fleet), then)


def read_what_if(drivers: Sequence[str], removed: Sequence[str]) -> WhatIf:
    versions: dict[str, Version] = {}
    for pool, version in map(_driver, drivers):
        if versions.setdefault(pool, version) != version:
            raise CommandError(f"--set-driver gives {pool} two drivers: {versions[pool]} and {version}")
        if pool in removed:
            raise CommandError(f"{pool} is given to both --set-driver and --remove-pool")
    return WhatIf(versions, frozenset(removed))


def _check_pools(what_if: WhatIf, fleet: Fleet) -> None:
    known = pool_names(fleet)
    if unknown := sorted(what_if.pools - known):
        names = some(sorted(known), _POOLS_SHOWN) or "none"
        raise CommandError(f"there is no GPU pool named {unknown[0]!r}; the cluster has {names}")


def _driver(argument: str) -> tuple[str, Version]:
    pool, _, text = argument.rpartition("=")
    if not pool:
        raise CommandError(f"--set-driver takes POOL=VERSION, such as h100=580.65.06, not {argument!r}")
    try:
        version = Version.of(TypeAdapter(DriverVersion).validate_python(text))
    except ValidationError:
        raise CommandError(
            f"--set-driver: {text!r} is not a driver version such as 580.65.06 or 580"
        ) from None
    if version.major < (oldest := known_branches()[0]):
        raise CommandError(f"--set-driver: {version} is older than {oldest}, the oldest known branch")
    if is_newer_than_table(version.major):
        terminal.note(f"driver {version} is newer than any known, so it is given the CUDA of the newest")
    return pool, version
