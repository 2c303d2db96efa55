"""The affinity for a fleet, including the nodes whose facts the scheduler cannot see.

GPU Feature Discovery's labels select most nodes. The others are reached through their pool's label, which
admits the whole pool: so where a pool holds a node that the verdict refuses, nodes are named.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from vllm_fleet.api.findings import Enforcement
from vllm_fleet.compat.affinity.selectors import (
    HOSTNAME,
    NAME,
    Requirement,
    Term,
    Terms,
    all_of,
    condensed,
    one_of,
    selects,
)
from vllm_fleet.compat.nodes.declarations import expected_labels, other_gpu_models, uncontradicted
from vllm_fleet.compat.nodes.fleet import Fleet, NodeClass
from vllm_fleet.compat.nodes.gfd import CAPABILITY, CPU, NodeFacts
from vllm_fleet.compat.nodes.node import Node
from vllm_fleet.compat.nodes.pools import Pool, named_pool_terms, pool_terms


@dataclass(frozen=True)
class Rule:
    """What one pod accepts, as facts and as labels."""

    accepts: Callable[[NodeFacts], bool]
    pools: Sequence[str]
    known_to_work: Terms
    not_known_to_fail: Terms
    unfit: Collection[NodeFacts] = ()
    """Refused as well, though those terms may select them."""

    def wants(self, pool: str) -> bool:
        return not self.pools or pool in self.pools

    def admits(self, node: NodeClass) -> bool:
        is_refused = node.contradiction or node.facts in self.unfit
        return self.wants(node.pool.name) and not is_refused and self.accepts(node.facts)


@dataclass(frozen=True)
class Affinity:
    terms: Terms
    enforcement: Enforcement


def affinity_for(rule: Rule, fleet: Fleet) -> Affinity:
    growing = [name for name, forecast in sorted(fleet.forecasts.items()) if rule.admits(forecast)]
    # These come first, since Karpenter provisions for the first term that it can satisfy.
    by_declaration = tuple(_declared_terms(growing, rule, fleet))
    by_labels = _label_terms(rule, fleet, growing)
    # On every other node the labels' own terms agree with the verdict, so it needs no look.
    special = [
        c
        for c in fleet.classes
        if c.label_facts or c.contradiction or c.pool.name in growing or c.facts in rule.unfit
    ]
    missed = [c for c in special if rule.admits(c) and not _reaches(by_declaration + by_labels, c, fleet)]
    by_pool = tuple(sorted(set(_pool_terms(missed, rule, fleet))))
    slipping = _nodes((c for c in special if not rule.admits(c) and _reaches(by_labels, c, fleet)), fleet)
    terms = (*by_declaration, *by_pool, *(_without(slipping, term) for term in by_labels))
    return Affinity(terms, Enforcement.POOL_LABEL if by_declaration or by_pool else Enforcement.NODE_LABELS)


def _refused_in(pool: str, rule: Rule, fleet: Fleet) -> list[Node]:
    return _nodes((c for c in fleet.classes if c.pool.name == pool and not rule.admits(c)), fleet)


def _nodes(classes: Iterable[NodeClass], fleet: Fleet) -> list[Node]:
    return [node for node_class in classes for node in fleet.classes[node_class].values()]


def _declared_terms(pools: Iterable[str], rule: Rule, fleet: Fleet) -> Iterator[Term]:
    """Unchanged by the arrival of a node as declared, which must not replace the pod that asked for it."""
    alike: dict[Terms, list[str]] = defaultdict(list)
    for pool in pools:
        alike[_as_declared(pool, rule, fleet)].append(pool)
    for conditions, names in alike.items():
        refused = [node for name in names for node in _refused_in(name, rule, fleet)]
        for term in all_of(named_pool_terms(names, fleet.pool_labels), conditions):
            yield _without(refused, term)


def _as_declared(pool: str, rule: Rule, fleet: Fleet) -> Terms:
    facts = fleet.forecasts[pool].facts
    before_discovery = Node("", {CPU: facts.cpu or ""})
    guard = _guard(rule, [before_discovery, Node("", expected_labels(facts))])
    if facts.capability:  # It suits, and every other is about to be left out.
        guard = tuple(tuple(each for each in term if not each.key.startswith(CAPABILITY)) for term in guard)
    # By label where we can: Karpenter provisions nothing for a pod whose affinity names a host.
    mismatched = (
        label
        for c in fleet.classes
        if c.pool.name == pool and c.contradiction
        for label in c.identifying_labels
    )
    as_declared = uncontradicted(facts) + other_gpu_models(fleet.declared[pool], mismatched)
    return tuple(map(condensed, all_of((as_declared,), guard)))


def _guard(rule: Rule, nodes: Sequence[Node]) -> Terms:
    """Only the terms that such nodes need, since every pod carries its affinity."""
    return tuple(term for term in rule.not_known_to_fail if any(_selected(term, nodes)))


def _label_terms(rule: Rule, fleet: Fleet, growing: Collection[str]) -> Terms:
    if not rule.pools:
        return all_of(rule.known_to_work)
    others = [name for name in rule.pools if name not in growing]
    present = (node_class.pool for node_class in fleet.classes)
    return all_of(rule.known_to_work, pool_terms(others, present, fleet.pool_labels))


def _reaches(terms: Terms, node_class: NodeClass, fleet: Fleet) -> bool:
    node = next(iter(fleet.classes[node_class].values()))
    return selects(terms, node.name, node.labels)


def _pool_terms(missed: Iterable[NodeClass], rule: Rule, fleet: Fleet) -> Iterator[Term]:
    alike: dict[tuple[Pool, Term], list[Node]] = defaultdict(list)
    for node_class in missed:
        alike[node_class.pool, node_class.identifying_labels] += fleet.classes[node_class].values()
    for (pool, identifying_labels), nodes in alike.items():
        terms = all_of((pool.term + identifying_labels,), _guard(rule, nodes))
        refused = _refused_in(pool.name, rule, fleet)
        # The next node of a mixed pool, or of no pool at all, could be of either kind.
        is_uniform = pool.label and not any(any(_selected(term, refused)) for term in terms)
        yield from terms if is_uniform else all_of(terms, tuple(_only(nodes)))


def _selected(term: Term, nodes: Iterable[Node]) -> Iterator[Node]:
    return (node for node in nodes if selects((term,), node.name, node.labels))


def _only(nodes: Sequence[Node]) -> Iterator[Term]:
    hostnames, names = _identities(nodes)
    if hostnames:
        yield (one_of(HOSTNAME, hostnames),)
    yield from ((Requirement(NAME, "In", (name,), on_field=True),) for name in names)


def _without(refused: Iterable[Node], term: Term) -> Term:
    return term + not_named(list(_selected(term, refused)))


def not_named(nodes: Sequence[Node]) -> Term:
    hostnames, names = _identities(nodes)
    by_label = (Requirement(HOSTNAME, "NotIn", tuple(hostnames)),) if hostnames else ()
    return (*by_label, *(Requirement(NAME, "NotIn", (name,), on_field=True) for name in names))


def _identities(nodes: Sequence[Node]) -> tuple[list[str], list[str]]:
    """Hostnames where there are any: a requirement on a label takes a list, and one on a field one value."""
    hostnames = {node.labels[HOSTNAME] for node in nodes if HOSTNAME in node.labels}
    return sorted(hostnames), sorted(node.name for node in nodes if HOSTNAME not in node.labels)
