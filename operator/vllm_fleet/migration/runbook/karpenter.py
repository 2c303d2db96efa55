"""The manifests that declare a pool to Karpenter."""

import json

import yaml

from vllm_fleet.api.base import Manifest
from vllm_fleet.migration.runbook.cloud_commands import AMI_DRIVER
from vllm_fleet.migration.runbook.pool_request import ZONE, PoolOrder, Recipe, taint_fields


def karpenter(order: PoolOrder) -> Recipe:
    # Sources: karpenter.sh/docs/concepts/nodepools, and examples/v1 in aws/karpenter-provider-aws
    name, request = order.name_within(63), order.request
    if order.label("eks.amazonaws.com/compute-type") == "auto":
        group, kind, chooser = "eks.amazonaws.com", "NodeClass", "EKS Auto Mode"
    elif order.label("kubernetes.azure.com/cluster", "karpenter.azure.com/sku-name"):
        group, kind, chooser = "karpenter.azure.com", "AKSNodeClass", "AKS"
    else:
        group, kind, chooser = "karpenter.k8s.aws", "EC2NodeClass", ""
    wanted = {
        "node.kubernetes.io/instance-type": [order.instance_type or "<INSTANCE_TYPE>"],
        "karpenter.sh/capacity-type": [order.label("karpenter.sh/capacity-type") or "on-demand"],
        ZONE: sorted(order.zones),
    }
    spec = {
        "nodeClassRef": {"group": group, "kind": kind, "name": "<NODE_CLASS>" if chooser else name},
        "requirements": [{"key": key, "operator": "In", "values": v} for key, v in wanted.items() if v],
    } | ({"taints": [taint_fields(taint) for taint in order.taints]} if order.taints else {})
    template = ({"metadata": {"labels": order.labels}} if order.labels else {}) | {"spec": spec}
    documents = [_object("karpenter.sh/v1", "NodePool", name, {"template": template})]
    if not chooser:
        node_class = {
            "role": "<NODE_ROLE>",
            "amiSelectorTerms": [{"alias": "al2023@<AMI_VERSION>"}],
            "subnetSelectorTerms": [{"tags": {"karpenter.sh/discovery": "<CLUSTER>"}}],
            "securityGroupSelectorTerms": [{"tags": {"karpenter.sh/discovery": "<CLUSTER>"}}],
        }
        documents.append(_object(f"{group}/v1", kind, name, node_class))
    declared = {"name": name, "product": request.product, "driver": str(request.driver_floor or "")}
    declaration = json.dumps({key: value or "..." for key, value in declared.items()} | {"autoscaled": True})
    notes = (
        f"{chooser} chooses the driver, and no field does. See that new nodes get {order.driver}."
        if chooser
        else f"{AMI_DRIVER} Spare the old node class: a new AMI there replaces the nodes that serve.",
        "Karpenter adds a node only for a pending pod, so the migration waits until you declare the pool"
        f" under spec.pools of the CompatibilityPolicy, with the driver that it gets: {declaration}.",
    )
    return Recipe("Karpenter", "yaml", yaml.safe_dump_all(documents, sort_keys=False), notes, name)


def _object(api_version: str, kind: str, name: str, spec: Manifest) -> Manifest:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}
