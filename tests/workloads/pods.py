"""Other people's pods, and the gate's ruling on them."""

from tests.compat.samples import env, labels, node
from vllm_fleet.api.policy import Mode, PolicySpec
from vllm_fleet.compat.affinity.selectors import EVERY_NODE, REQUIRED, parse_terms, selects
from vllm_fleet.compat.nodes.fleet import Fleet
from vllm_fleet.compat.nodes.node import gpu_node
from vllm_fleet.manifests.revision import ImagePin
from vllm_fleet.workloads.admission.decision import rule
from vllm_fleet.workloads.gpu_pod import gpu_pod

IMAGE = "example.com/trainer:1"
POOLS = [
    node("new", labels(pool="h100-r580")),
    node("old", labels("12.9", "575.57.08", pool="h100-r575")),
    node("volta", labels(capability="7.0", pool="v100-r580") | {"nvidia.com/gpu.product": "Tesla-V100"}),
]


def container(image=IMAGE, resource="nvidia.com/gpu", count=1, **fields):
    return {"name": "main", "image": image, "resources": {"limits": {resource: count}}, **fields}


def pod(terms=None, **fields):
    affinity = (
        {} if terms is None else {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}
    )
    return {"containers": [container()], **affinity, **fields}


def seen(variables=None):
    return {IMAGE: ImagePin(env={"amd64": env() if variables is None else variables})}


def decision(spec=None, nodes=POOLS, *, lookups=None, mode=Mode.ENFORCE, policy=None, **gate):
    spec, policy = spec or pod(), PolicySpec.model_validate({"gate": gate} | (policy or {}))
    fleet = Fleet.under(policy, map(gpu_node, nodes))
    return rule(gpu_pod(spec), spec.get("nodeName"), lookups or seen(), policy, fleet, mode)


def admitted(terms, nodes=POOLS):
    selection = EVERY_NODE if terms is None else parse_terms(terms)
    return {n["metadata"]["name"] for n in nodes if selects(selection, **n["metadata"])}
