"""The ReplicaSet, disruption budget and Service of a VLLMDeployment."""

import math
from collections.abc import Sequence

from vllm_fleet.api.base import Manifest, count_of
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.names import DEPLOYMENT_LABEL, PORT_NAME, SERVING, TRAFFIC_LABEL
from vllm_fleet.manifests.drain import with_drain
from vllm_fleet.manifests.merge import merge
from vllm_fleet.manifests.metadata import owned, owned_by_revision, revision_labels
from vllm_fleet.manifests.resolved_revision import ResolvedRevision
from vllm_fleet.manifests.traffic_state import TrafficState, role_metadata

_MOST_PREFERRED_NODES = 20


def serving_selector(deployment: str) -> dict[str, str]:
    return {DEPLOYMENT_LABEL: deployment, TRAFFIC_LABEL: SERVING}


def replica_set(
    deployment: VLLMDeployment,
    resolved: ResolvedRevision,
    replicas: int,
    role: TrafficState,
    warm_nodes: Sequence[str] = (),
) -> Manifest:
    """`role` is that of new pods. They prefer `warm_nodes`, which already hold the weights."""
    owner, revision = deployment.metadata, resolved.revision.hash
    template = with_drain(
        _preferring(resolved.template, warm_nodes), deployment.spec.drain, resolved.revision
    )
    return {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": owned_by_revision(owner, revision),
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": revision_labels(owner.name, revision)},
            "template": merge(template, {"metadata": role_metadata(role)}),
        },
    }


def _preferring(template: Manifest, nodes: Sequence[str]) -> Manifest:
    if not nodes:
        return template
    field = "preferredDuringSchedulingIgnoredDuringExecution"
    ours = [
        {
            "weight": 100,
            "preference": {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]},
        }
        for node in nodes[:_MOST_PREFERRED_NODES]
    ]
    theirs = template["spec"]["affinity"]["nodeAffinity"].get(field, [])
    return merge(template, {"spec": {"affinity": {"nodeAffinity": {field: [*theirs, *ours]}}}})


def disruption_budget(deployment: VLLMDeployment, revision: str, keep_one_of: int | None = None) -> Manifest:
    """One for each revision: in a shared one, standby or loading pods would count for serving ones."""
    owner, allowed = deployment.metadata, deployment.spec.disruption.max_unavailable
    if keep_one_of:
        allowed = min(count_of(allowed, keep_one_of, math.ceil), keep_one_of - 1)
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": owned_by_revision(owner, revision),
        "spec": {
            "maxUnavailable": allowed,
            "selector": {"matchLabels": revision_labels(owner.name, revision)},
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
        },
    }


def service(deployment: VLLMDeployment) -> Manifest:
    options = deployment.spec.traffic.service
    annotations = {"annotations": options.annotations} if options.annotations else {}
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": owned(deployment.metadata, deployment.service_name) | annotations,
        "spec": {
            "type": options.type,
            "selector": serving_selector(deployment.metadata.name),
            "ports": [{"name": PORT_NAME, "port": options.port, "protocol": "TCP", "targetPort": PORT_NAME}],
        },
    }
