"""Which nodes a selection reaches. An audit asks thousands of times, so it asks an index of the labels."""

from collections import defaultdict
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from heapq import nsmallest

from vllm_fleet.compat.affinity.selectors import Requirement, Terms
from vllm_fleet.compat.nodes.fleet import Fleet, NodeClass

NAMES_KEPT = 3


@dataclass(frozen=True)
class Reach:
    fleet: Fleet
    """Each class holds only the first few of its selected nodes, or none."""
    counts: Mapping[NodeClass, int]


class NodeIndex:
    """A snapshot: the fleet may change afterwards."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._classes = {node_class: set(nodes) for node_class, nodes in fleet.classes.items()}
        self.nodes = {name: node for nodes in fleet.classes.values() for name, node in nodes.items()}
        self.class_of = {name: node_class for node_class, names in self._classes.items() for name in names}
        self._by_label: dict[str, dict[str | None, set[str]]] = {}
        self._reaches: dict[Terms, Reach] = {}

    def reach(self, selection: Terms) -> Reach:
        if selection not in self._reaches:
            selected: set[str] = set()
            for term in selection:
                selected |= set.intersection(*map(self._matching, term)) if term else self.nodes.keys()
            members = {node_class: names & selected for node_class, names in self._classes.items()}
            sample = copy(self._fleet)
            sample.classes = {
                node_class: {name: self.nodes[name] for name in nsmallest(NAMES_KEPT, names)}
                for node_class, names in members.items()
            }
            self._reaches[selection] = Reach(sample, {each: len(names) for each, names in members.items()})
        return self._reaches[selection]

    def _matching(self, requirement: Requirement) -> set[str]:
        key = requirement.key
        if requirement.on_field:
            named = self.nodes.keys() & set(requirement.values)
            return named if requirement.operator == "In" else self.nodes.keys() - named
        if key not in self._by_label:
            self._by_label[key] = defaultdict(set)
            for name, node in self.nodes.items():
                self._by_label[key][node.labels.get(key)].add(name)
        by_value = self._by_label[key]
        values = (
            by_value.keys() & set(requirement.values) if requirement.operator == "In" else by_value.keys()
        )
        matched = (
            value for value in values if requirement.matches("", {} if value is None else {key: value})
        )
        return set().union(*(by_value[value] for value in matched))
