"""Replicas of one pod each, from a ReplicaSet."""

import json
from collections.abc import Sequence
from typing import TypeVar

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.names import MOVE_ON_CORDON_ANNOTATION
from vllm_fleet.manifests.drain import drain_of, with_drain
from vllm_fleet.manifests.merge import merge
from vllm_fleet.manifests.metadata import (
    RECORD_ANNOTATION,
    TrafficState,
    owned_by_revision,
    revision_labels,
    traffic_metadata,
)
from vllm_fleet.manifests.resolved_revision import ResolvedRevision
from vllm_fleet.manifests.revision import controller_revision

P = TypeVar("P")

_MOST_PREFERRED_NODES = 20


class SinglePod:
    pods_per_replica = 1

    def __init__(self, resolved: ResolvedRevision) -> None:
        self._template = resolved.template
        self._revision = resolved.revision

    def group(self, pods: Sequence[P]) -> list[tuple[P, ...]]:
        return [(pod,) for pod in pods]

    def controller(
        self,
        deployment: VLLMDeployment,
        replicas: int,
        traffic: TrafficState,
        warm_nodes: Sequence[str] = (),
        *,
        is_closed: bool = False,
    ) -> Manifest:
        owner, revision = deployment.metadata, self._revision
        template = _preferring(self._template, warm_nodes)
        template = with_drain(template, drain_of(deployment.spec), revision, is_closed=is_closed)
        metadata = merge(traffic_metadata(traffic), {"annotations": {MOVE_ON_CORDON_ANNOTATION: "true"}})
        record = controller_revision(owner, revision)
        record["metadata"] = {"annotations": record["metadata"]["annotations"]}
        annotations = {RECORD_ANNOTATION: json.dumps(record, sort_keys=True)}
        return {
            "apiVersion": "apps/v1",
            "kind": "ReplicaSet",
            "metadata": owned_by_revision(owner, revision.hash) | {"annotations": annotations},
            "spec": {
                "replicas": replicas,
                "selector": {"matchLabels": revision_labels(owner.name, revision.hash)},
                "template": merge(template, {"metadata": metadata}),
            },
        }

    def disruption_budget(self, deployment: VLLMDeployment, max_unavailable: int | str) -> Manifest:
        owner = deployment.metadata
        return {
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": owned_by_revision(owner, self._revision.hash),
            "spec": {
                "maxUnavailable": max_unavailable,
                "selector": {"matchLabels": revision_labels(owner.name, self._revision.hash)},
                "unhealthyPodEvictionPolicy": "AlwaysAllow",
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
