"""A VLLMDeployment's pods, each with its pool, as far as the user may see them."""

import asyncio

from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.names import DEPLOYMENT_LABEL, TRAFFIC_LABEL
from vllm_fleet.cli import terminal
from vllm_fleet.cli.cluster import policy_of
from vllm_fleet.cli.remote import Remote
from vllm_fleet.cli.status.rollout import ReplicaEntry
from vllm_fleet.clients.kube.errors import Forbidden
from vllm_fleet.clients.kube.resources import NODES, PODS
from vllm_fleet.cluster.pods import PodInfo, read_pod
from vllm_fleet.compat.nodes.pools import pool_labels, pool_of
from vllm_fleet.manifests.metadata import TrafficState


class ReplicaReader:
    """Remembers nodes and refusals, since a live view asks again and again."""

    def __init__(self, remote: Remote[VLLMDeployment]) -> None:
        self._remote = remote
        self._pool_labels: tuple[str, ...] = ()
        self._pool_by_node: dict[str, str] = {}
        self._may_list_pods = self._may_get_nodes = True

    async def read(self) -> list[ReplicaEntry] | None:
        """None without permission to list pods."""
        if not self._may_list_pods:
            return None
        remote = self._remote
        # A pod with no traffic label, such as one that fetches weights, is no replica.
        selector = f"{DEPLOYMENT_LABEL}={remote.name},{TRAFFIC_LABEL}"
        try:
            manifests = await remote.kube.list(PODS, remote.namespace, labels=selector)
        except Forbidden:
            terminal.note(f"you may not list pods in {remote.namespace}, so they are left out")
            self._may_list_pods = False
            return None
        pods = [pod for pod in map(read_pod, manifests) if pod and not pod.ended]
        await self._learn_pools({pod.node for pod in pods if pod.node})
        return [self._replica(pod) for pod in pods]

    async def _learn_pools(self, nodes: set[str]) -> None:
        kube, unknown = self._remote.kube, nodes - self._pool_by_node.keys()
        if not unknown or not self._may_get_nodes:
            return
        try:
            found = await asyncio.gather(*(kube.get(NODES, name) for name in unknown))
        except Forbidden:
            terminal.note("you may not read nodes, so the pods' pools are unknown")
            self._may_get_nodes = False
            return
        self._pool_labels = self._pool_labels or pool_labels(await policy_of(kube))
        for metadata in (node["metadata"] for node in found if node):
            pool = pool_of(metadata.get("labels") or {}, self._pool_labels)
            self._pool_by_node[metadata["name"]] = pool.name

    def _replica(self, pod: PodInfo) -> ReplicaEntry:
        traffic, _ = (pod.traffic or TrafficState.STANDBY).value
        return ReplicaEntry(
            name=pod.name,
            revision=pod.revision or "",
            node=pod.node,
            pool=self._pool_by_node.get(pod.node or ""),
            traffic="draining" if pod.terminating else traffic,
            ready=pod.ready,
        )
