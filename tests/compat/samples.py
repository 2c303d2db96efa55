"""Nodes and images that the tests share."""

from vllm_fleet.compat.images.image import image_facts
from vllm_fleet.compat.images.reference import ImageReference
from vllm_fleet.compat.nodes.fleet import Fleet
from vllm_fleet.compat.nodes.node import gpu_node
from vllm_fleet.compat.nodes.pools import PROVIDER_POOL_LABELS

GKE_POOL = "cloud.google.com/gke-nodepool"
TURING_TO_BLACKWELL = "7.5 8.0 8.6 8.9 9.0 10.0 12.0"


def labels(cuda="13.0", driver="580.65.06", capability="9.0", *, cpu="amd64", deprecated=False, pool=None):
    """Labels as GPU Feature Discovery writes them, in one of its spellings. None leaves a fact out."""
    suffix, revision = ("", "rev") if deprecated else ("-version", "revision")
    found = {"kubernetes.io/arch": cpu, "nvidia.com/gpu.product": "NVIDIA-H100", GKE_POOL: pool}
    for prefix, version, parts in (
        (f"cuda.runtime{suffix}", cuda, ("major", "minor")),
        (f"cuda.driver{suffix}", driver, ("major", "minor", revision)),
        ("gpu.compute", capability, ("major", "minor")),
    ):
        if version is not None:
            values = [*version.split("."), "", ""]
            found |= {f"nvidia.com/{prefix}.{part}": values[index] for index, part in enumerate(parts)}
    return {key: value for key, value in found.items() if value is not None}


def node(name, node_labels, gpus=8, **spec):
    resources = {"cpu": "96", "memory": "1Ti", "pods": "1000", "nvidia.com/gpu": str(gpus)}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": node_labels},
        "spec": spec,
        "status": {"capacity": resources, "allocatable": resources},
    }


def fleet(*nodes):
    return Fleet(PROVIDER_POOL_LABELS, map(gpu_node, nodes))


def env(cuda="13.0.2", architectures=TURING_TO_BLACKWELL):
    return {"CUDA_VERSION": cuda, "TORCH_CUDA_ARCH_LIST": architectures}


def image(cuda="13.0.2", architectures=TURING_TO_BLACKWELL):
    return image_facts(ImageReference.parse("example.com/engine:1"), {"amd64": env(cuda, architectures)})
