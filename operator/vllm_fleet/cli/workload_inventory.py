"""Reads the cluster's GPU workloads, for `audit` and `plan`."""

import asyncio
from contextlib import suppress

from vllm_fleet.cli import terminal
from vllm_fleet.cli.errors import CommandError
from vllm_fleet.clients.kube import resources
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.errors import Forbidden, NotFound
from vllm_fleet.workloads.audit.inventory import WorkloadInventory

_KINDS = (
    resources.PODS,
    resources.DEPLOYMENTS,
    resources.REPLICA_SETS,
    resources.STATEFUL_SETS,
    resources.DAEMON_SETS,
    resources.CRON_JOBS,
    resources.JOBS,
    resources.VLLM_DEPLOYMENTS,
)
_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


async def read_workloads(kube: Kube, namespace: str | None) -> WorkloadInventory:
    inventory = WorkloadInventory()

    async def may_list(resource: resources.Resource) -> bool:
        fields = _UNFINISHED if resource is resources.PODS else None
        try:
            async for manifest in kube.items(resource, namespace, fields=fields):
                inventory.add(manifest)
        except Forbidden:
            return False
        except NotFound:
            if resource is not resources.VLLM_DEPLOYMENTS:  # An audit needs no operator.
                raise
        return True

    answers = await asyncio.gather(*map(may_list, _KINDS))
    refused = [
        resource.plural for resource, is_allowed in zip(_KINDS, answers, strict=True) if not is_allowed
    ]
    scope = f"in {namespace}" if namespace else "in all namespaces"
    if resources.PODS.plural in refused:
        raise CommandError(f"you may not list pods {scope}" + ("" if namespace else "; name one with -n"))
    if refused:
        terminal.note(f"you may not list {', '.join(refused)} {scope}, so those without pods are missing")
    if namespace and not inventory.workloads():  # A misspelt name would pass every audit.
        with suppress(Forbidden):
            if await kube.get(resources.NAMESPACES, namespace) is None:
                raise CommandError(f"the namespace {namespace} does not exist")
    return inventory
