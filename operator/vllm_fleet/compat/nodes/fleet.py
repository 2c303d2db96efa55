"""The cluster's GPU nodes, folded into classes so that a verdict costs the same for 5 nodes or 5,000."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

from vllm_fleet.api.findings import Finding
from vllm_fleet.api.policy import DeclaredPool, PolicySpec
from vllm_fleet.compat.affinity.selectors import Term, one_of
from vllm_fleet.compat.nodes.declarations import contradiction, declared_report, expected_facts
from vllm_fleet.compat.nodes.gfd import CPU, NodeFacts, read_labels, shared_gpus
from vllm_fleet.compat.nodes.gpu_facts import combine
from vllm_fleet.compat.nodes.gpu_models import nominal_memory_mib
from vllm_fleet.compat.nodes.node import DRAIN_TAINTS, NOT_READY, Node, Taint, is_gpu
from vllm_fleet.compat.nodes.pools import Pool, pool_labels, pool_of
from vllm_fleet.compat.nodes.providers import GPU_MODEL_LABELS
from vllm_fleet.util.cache import ExpiringCache

T = TypeVar("T")

_LONGEST_LABEL_VALUE = 63
_MOST_ANSWERS = 128


@dataclass(frozen=True)
class NodeClass:
    """All that decides whether a node may take a pod, short of the user's own selectors."""

    pool: Pool
    facts: NodeFacts
    devices: tuple[tuple[str, int], ...] = ()
    taints: tuple[Taint, ...] = ()
    unavailable: str | None = None
    shared_gpus: int | None = None
    """How many GPUs lie behind its devices, if those are shares of a GPU."""
    label_facts: NodeFacts | None = None
    """What the scheduler sees, if that is less than `facts`."""
    identifying_labels: Term = ()
    """The labels besides its pool's that its facts rest on: one pool may hold many instance types."""
    contradiction: Finding | None = None
    """How it differs from its pool's declaration."""

    @property
    def gpus(self) -> int:
        """Allocatable, of every kind. There are none until its device plugin has started."""
        return sum(count for resource, count in self.devices if is_gpu(resource))

    @property
    def drain_sign(self) -> str | None:
        """Why its pods may be about to be evicted: a taint's key, or why it is unavailable."""
        if self.unavailable == NOT_READY:
            return None
        return next((taint.key for taint in self.taints if taint.key in DRAIN_TAINTS), self.unavailable)

    def allocatable(self, resource: str) -> int:
        return dict(self.devices).get(resource, 0)

    def offering(self, resource: str) -> Self:
        """Under MIG's mixed strategy the labels describe the GPU, and a pod gets the slice that it names."""
        if not resource.startswith("nvidia.com/mig-"):
            return self
        return replace(self, facts=replace(self.facts, memory_mib=nominal_memory_mib(resource)))


class Fleet:
    def __init__(
        self, pool_labels: Sequence[str], nodes: Iterable[Node] = (), declared: Iterable[DeclaredPool] = ()
    ) -> None:
        self.pool_labels = tuple(pool_labels)
        self.declared = {pool.name: pool for pool in declared}
        self.forecasts = {
            pool.name: NodeClass(Pool(pool.name, "", ()), expected_facts(pool))
            for pool in self.declared.values()
            if pool.autoscaled and (pool.product or pool.driver) and len(pool.name) <= _LONGEST_LABEL_VALUE
        }
        """By autoscaled pool, the node that a pending pod would bring."""
        self.classes: dict[NodeClass, dict[str, Node]] = defaultdict(dict)
        self._class_by_name: dict[str, NodeClass] = {}
        self._answers: ExpiringCache[Any] = ExpiringCache(_MOST_ANSWERS)
        for node in nodes:
            self.put(node)

    @classmethod
    def under(cls, policy: PolicySpec, nodes: Iterable[Node] = ()) -> Self:
        return cls(pool_labels(policy), nodes, policy.pools)

    def __copy__(self) -> Self:
        """Whoever copies it means to give it other nodes, so the answers stay behind."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _answers=ExpiringCache(_MOST_ANSWERS))
        return twin

    @property
    def is_told_by_labels(self) -> bool:
        """If so, an affinity depends on which classes there are, and never on a single node."""
        return not (self.forecasts or any(each.label_facts or each.contradiction for each in self.classes))

    def remembered(self, question: Hashable, answer: Callable[[], T]) -> T:
        """One answer for all who ask, until any node changes."""
        found: T | None = self._answers.get(question)
        if found is None:
            self._answers.put(question, found := answer())
        return found

    def put(self, node: Node) -> None:
        self.remove(node.name)
        node_class = self._classify(node)
        self.classes[node_class][node.name] = node
        self._class_by_name[node.name] = node_class

    def remove(self, name: str) -> None:
        self._answers.clear()
        if node_class := self._class_by_name.pop(name, None):
            del self.classes[node_class][name]
            if not self.classes[node_class]:
                del self.classes[node_class]

    def class_of(self, name: str | None) -> NodeClass | None:
        return self._class_by_name.get(name or "")

    def _classify(self, node: Node) -> NodeClass:
        label_facts, facts = read_labels(node.labels), combine(node.labels, node.reports)
        pool = pool_of(node.labels, self.pool_labels, facts)
        declared = self.declared.get(pool.name)
        dispute = contradiction(declared, facts) if declared else None
        if declared and not dispute:
            facts = combine(node.labels, [*node.reports, declared_report(declared)])
        is_labelled = facts == label_facts
        return NodeClass(
            pool,
            facts,
            node.devices,
            node.taints,
            node.unavailable,
            shared_gpus=shared_gpus(node.labels),
            label_facts=None if is_labelled else label_facts,
            identifying_labels=() if is_labelled else _identifying_labels(node),
            contradiction=dispute,
        )


def _identifying_labels(node: Node) -> Term:
    model_label = next((key for key in GPU_MODEL_LABELS if key in node.labels), None)
    return tuple(one_of(key, [node.labels[key]]) for key in (CPU, model_label) if key and key in node.labels)
