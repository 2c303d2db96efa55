"""What a pool's nodes tell about the machines to order."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from vllm_fleet.compat.affinity.selectors import label_integer
from vllm_fleet.compat.nodes.fleet import Fleet, NodeClass
from vllm_fleet.compat.nodes.gfd import COUNT, GKE_CLIENTS, PRODUCT, REPLICAS
from vllm_fleet.compat.nodes.node import Node, Taint
from vllm_fleet.compat.nodes.providers import GKE_PARTITION, INSTANCE_TYPE_LABELS

_CLOUD_COUNTS = (
    "karpenter.k8s.aws/instance-gpu-count",
    "eks.amazonaws.com/instance-gpu-count",
    "karpenter.azure.com/sku-gpu-count",
)
# These tell of one node's state, and on a new pool they would keep every pod away.
_PASSING_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "karpenter.sh/",
    "ToBeDeletedByClusterAutoscaler",
    "cloud.google.com/impending-node-termination",
)


@dataclass(frozen=True)
class Machine:
    node_class: NodeClass
    node: Node

    @property
    def labels(self) -> Mapping[str, str]:
        return self.node.labels

    @property
    def instance_type(self) -> str | None:
        return self.label(*INSTANCE_TYPE_LABELS)

    @property
    def product(self) -> str | None:
        return self.node_class.facts.gpu_model or self.node_class.facts.product

    @property
    def taints(self) -> list[Taint]:
        return [taint for taint in self.node.taints if not taint.key.startswith(_PASSING_TAINTS)]

    @property
    def is_divided(self) -> bool:
        shares = label_integer(self.label(REPLICAS)) or 1, label_integer(self.label(GKE_CLIENTS)) or 1
        return max(shares) > 1 or self._is_sliced or any("/mig-" in name for name, _ in self.node.devices)

    @property
    def physical_gpus(self) -> int | None:
        """Physical GPUs. Under MIG's single strategy, GPU Feature Discovery counts the slices instead."""
        if count := label_integer(self.label(*_CLOUD_COUNTS)):
            return count
        if self._is_sliced:
            return None
        if count := label_integer(self.label(COUNT)):
            return count
        if clients := label_integer(self.label(GKE_CLIENTS)):
            return self.node_class.gpus // clients or None
        return None if self.is_divided else self.node_class.gpus or None

    @property
    def _is_sliced(self) -> bool:
        return "-MIG-" in self.labels.get(PRODUCT, "") or GKE_PARTITION in self.labels

    def label(self, *keys: str) -> str | None:
        return next((self.labels[key] for key in keys if self.labels.get(key)), None)

    def size_for(self, resource: str, largest_pod: int) -> int:
        """Its own amount, or that of the next larger machine if a pod needs more."""
        offered = self.node_class.allocatable(resource)
        return offered if offered >= largest_pod else 1 << (largest_pod - 1).bit_length()


def machines_of(pool: str, fleet: Fleet) -> list[Machine]:
    found = (machine for machine in _machines(fleet) if machine.node_class.pool.name == pool)
    return sorted(found, key=lambda machine: machine.node.name)


def typical_machine(pool: str, fleet: Fleet) -> Machine | None:
    """Of the pool's largest kind, which takes any of its pods, and of those the commonest."""
    machines = machines_of(pool, fleet)
    kinds = Counter((machine.instance_type, machine.node.taints) for machine in machines)

    def rank(machine: Machine) -> tuple[int, int]:
        return machine.node_class.gpus, kinds[machine.instance_type, machine.node.taints]

    return max(machines, key=rank, default=None)


def gpus_of_type(product: str, fleet: Fleet) -> list[int | None]:
    """Node by node, whether or not a pod uses them."""
    return [machine.physical_gpus for machine in _machines(fleet) if machine.product == product]


def _machines(fleet: Fleet) -> Iterator[Machine]:
    return (Machine(each, node) for each, nodes in fleet.classes.items() for node in nodes.values())
