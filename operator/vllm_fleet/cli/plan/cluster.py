"""Reads once what the operator watches, so that `plan` decides on the same facts."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from typing import TypeVar

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.names import DEPLOYMENT_LABEL
from vllm_fleet.cli import terminal
from vllm_fleet.cli.cluster import list_if_allowed, live_cluster
from vllm_fleet.cli.errors import CommandError
from vllm_fleet.clients.kube import resources
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.errors import Forbidden, NotFound
from vllm_fleet.clients.kube.resources import DAEMON_SETS, DEPLOYMENTS, Resource
from vllm_fleet.cluster.pods import read_pod
from vllm_fleet.cluster.quotas import read_quota
from vllm_fleet.cluster.records import Unreadable, read_child, read_deployment
from vllm_fleet.cluster.usage import GpuUsage
from vllm_fleet.migration.runbook.gpu_stack import GpuStack, read_stack
from vllm_fleet.migration.snapshot import ClusterSnapshot

T = TypeVar("T")

_CLUSTER_POLICIES = Resource("nvidia.com/v1", "ClusterPolicy", "clusterpolicies", namespaced=False)
_NVIDIA_DRIVERS = Resource("nvidia.com/v1alpha1", "NVIDIADriver", "nvidiadrivers", namespaced=False)


async def read_snapshot(kube: Kube, namespace: str | None) -> ClusterSnapshot:
    """Of all namespaces, whose pods hold GPUs too. `namespace` must do for a user who may see no more."""

    async def read(
        resource: resources.Resource, trim: Callable[[Manifest], T | None], **selectors: str
    ) -> list[T]:
        async def within(scope: str | None) -> list[T]:
            return [kept async for each in kube.items(resource, scope, **selectors) if (kept := trim(each))]

        try:
            return await within(None)
        except Forbidden as error:
            if namespace is None:
                message = f"you may not list {resource.plural} in all namespaces; name one with -n"
                raise CommandError(message) from error
        if resource is resources.PODS:
            terminal.note("you may not list pods in all namespaces, so GPUs that others hold count as free")
        return await within(namespace)

    try:
        deployments = await read(resources.VLLM_DEPLOYMENTS, read_deployment)
    except NotFound as error:
        raise CommandError("this cluster has no VLLMDeployments: install vllm-fleet's chart first") from error
    cluster, labels, pods, revisions, replica_sets = await asyncio.gather(
        live_cluster(kube),
        _namespace_labels(kube),
        read(resources.PODS, read_pod, fields="status.phase!=Succeeded"),
        read(resources.CONTROLLER_REVISIONS, read_child, labels=DEPLOYMENT_LABEL),
        read(resources.REPLICA_SETS, read_child, labels=DEPLOYMENT_LABEL),
    )
    for each in deployments:
        if isinstance(each, Unreadable):
            name = f"{each.metadata.namespace}/{each.metadata.name}"
            terminal.warn(f"{name} is left out, as its spec is invalid: {each.problem}")
    children, usage = revisions + replica_sets, GpuUsage(pods)
    for child in replica_sets:
        usage.quotas[child.namespace].replace_workload(None, child)
    try:
        quotas = await read(resources.RESOURCE_QUOTAS, read_quota)
    except (Forbidden, CommandError):
        terminal.note("you may not list resourcequotas, so the plan does not heed them")
        quotas = []
    for quota in quotas:
        usage.quotas[quota.namespace].quotas[quota.name] = quota
        usage.quotas[quota.namespace].count_others(datetime.now(UTC))
    return ClusterSnapshot.of(cluster.policy, cluster.fleet, deployments, labels.get, children, pods, usage)


async def _namespace_labels(kube: Kube) -> dict[str, dict[str, str]]:
    found = await list_if_allowed(kube, resources.NAMESPACES, "a namespaceSelector sees only their names")
    return {each["metadata"]["name"]: each["metadata"].get("labels") or {} for each in found}


async def read_gpu_stack(kube: Kube) -> GpuStack:
    """A missing CRD or permission is no error."""
    unread: list[str] = []

    async def listing(resource: Resource) -> list[Manifest]:
        try:
            return [manifest async for page, _ in kube.pages(resource) for manifest in page]
        except Forbidden:
            unread.append(resource.plural)
        except NotFound:
            pass
        return []

    daemon_sets, deployments, policies, drivers = await asyncio.gather(
        *map(listing, (DAEMON_SETS, DEPLOYMENTS, _CLUSTER_POLICIES, _NVIDIA_DRIVERS))
    )
    return replace(read_stack(daemon_sets + deployments, policies + drivers), unread=tuple(sorted(unread)))
