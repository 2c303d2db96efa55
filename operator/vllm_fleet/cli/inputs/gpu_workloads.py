"""The cluster's GPU workloads."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import ValidationError

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.policy import DeclaredFacts
from vllm_fleet.cli import terminal
from vllm_fleet.cli.errors import CommandError
from vllm_fleet.clients.kube import resources
from vllm_fleet.clients.kube.errors import Forbidden, NotFound
from vllm_fleet.workloads.audit.declared import Declaration
from vllm_fleet.workloads.audit.inventory import AuditedPod, WorkloadInventory
from vllm_fleet.workloads.owners import Owner, itself

if TYPE_CHECKING:
    from vllm_fleet.clients.kube.client import Kube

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


@dataclass(frozen=True)
class Workloads:
    subjects: dict[Owner, list[AuditedPod]]
    """By top owner. Empty for a VLLMDeployment that has not been able to start."""
    declared: dict[Owner, Declaration]


async def read_workloads(kube: "Kube", namespace: str | None) -> Workloads:
    inventory = WorkloadInventory()
    ours: dict[Owner, Declaration | None] = {}

    def take(manifest: Manifest) -> None:
        if manifest["kind"] == resources.VLLM_DEPLOYMENTS.kind:
            ours[itself(manifest)] = _declared(manifest)
        else:
            inventory.add(manifest)

    async def may_list(resource: resources.Resource) -> bool:
        fields = _UNFINISHED if resource is resources.PODS else None
        try:
            async for page, _ in kube.pages(resource, namespace, fields=fields):
                for manifest in page:
                    take(manifest)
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
    subjects: dict[Owner, list[AuditedPod]] = {owner: [] for owner in ours} | inventory.workloads()
    if namespace and not subjects:
        await _must_exist(kube, namespace)
    return Workloads(subjects, {owner: facts for owner, facts in ours.items() if facts})


async def _must_exist(kube: "Kube", namespace: str) -> None:
    """A misspelt name would pass every audit."""
    with suppress(Forbidden):
        if await kube.get(resources.NAMESPACES, namespace) is None:
            raise CommandError(f"the namespace {namespace} does not exist")


def _declared(deployment: Manifest) -> Declaration | None:
    spec = deployment.get("spec") or {}
    facts = (spec.get("compatibility") or {}).get("imageFacts")
    with suppress(ValidationError):
        return Declaration(spec.get("image", ""), DeclaredFacts.model_validate(facts))
    return None
