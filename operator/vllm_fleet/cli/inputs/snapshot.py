"""Reads once what the operator watches, so that `plan` decides on the same facts."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.names import DEPLOYMENT_LABEL
from vllm_fleet.cli import terminal
from vllm_fleet.cli.errors import CommandError
from vllm_fleet.cli.inputs.cluster import live_cluster
from vllm_fleet.clients.kube import resources
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.errors import Forbidden, NotFound
from vllm_fleet.cluster.pods import Pod, read_pod
from vllm_fleet.cluster.usage import GpuUsage
from vllm_fleet.controllers.records import Child, Unreadable, kept_revisions, read_child, read_deployment
from vllm_fleet.migration.snapshot import ClusterSnapshot, DeploymentView, Key

T = TypeVar("T")

NAMESPACE_NAME = "kubernetes.io/metadata.name"


async def read_estate(kube: Kube, namespace: str | None) -> ClusterSnapshot:
    """Of all namespaces, whose pods hold GPUs too. `namespace` must do for a user who may see no more."""

    async def read(
        resource: resources.Resource, trim: Callable[[Manifest], T | None], **selectors: str
    ) -> list[T]:
        async def within(scope: str | None) -> list[T]:
            pages = kube.pages(resource, scope, **selectors)
            return [each async for page, _ in pages for each in map(trim, page) if each]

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
    usage = GpuUsage()
    pods_of: dict[Key, list[Pod]] = defaultdict(list)
    children_of: dict[Key, list[Child]] = defaultdict(list)
    for pod in pods:
        usage.replace(None, pod)
        pods_of[pod.namespace, pod.deployment or ""].append(pod)
    for child in (*revisions, *replica_sets):
        children_of[child.namespace, child.deployment or ""].append(child)
    subjects = {}
    for each in deployments:
        owner = each.metadata
        key = (owner.namespace, owner.name)
        if isinstance(each, Unreadable):
            terminal.warn(
                f"{owner.namespace}/{owner.name} is left out, as its spec is invalid: {each.problem}"
            )
        elif not owner.deletion_timestamp:
            own = (child for child in children_of[key] if child.belongs_to(owner, each.service_name))
            place = labels.get(owner.namespace) or {NAMESPACE_NAME: owner.namespace}
            subjects[key] = DeploymentView(each, place, kept_revisions(own), pods_of[key])
    return ClusterSnapshot(cluster.policy, cluster.fleet, subjects, pods, usage)


async def _namespace_labels(kube: Kube) -> dict[str, dict[str, str]]:
    try:
        found = [each["metadata"] for each in await kube.list(resources.NAMESPACES)]
    except Forbidden:
        terminal.note("you may not list namespaces, so a namespaceSelector sees only their names")
        return {}
    return {metadata["name"]: metadata.get("labels") or {} for metadata in found}
