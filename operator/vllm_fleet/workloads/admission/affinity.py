"""Node affinity that keeps a pod off the nodes that it must avoid, and off no others.

It uses NotIn alone, which a node without the label satisfies. An autoscaler's idea of a new node has no GPU
Feature Discovery labels, so anything that required one would stop it from provisioning.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

from vllm_fleet.compat.affinity.selectors import (
    EVERY_NODE,
    HOSTNAME,
    NAME,
    Requirement,
    Term,
    Terms,
    all_of,
    condensed,
    selects,
)
from vllm_fleet.compat.nodes.declarations import other_cards
from vllm_fleet.compat.nodes.fleet import Fleet, NodeClass
from vllm_fleet.compat.nodes.gfd import (
    CAPABILITY,
    CPU,
    CUDA_SPELLINGS,
    DRIVER_SPELLINGS,
    PRODUCT,
    read_labels,
)
from vllm_fleet.compat.nodes.gpu_models import known_capabilities
from vllm_fleet.compat.nodes.node import Node
from vllm_fleet.compat.tables import cuda_of_branch, known_branches
from vllm_fleet.compat.versions import Version
from vllm_fleet.workloads.admission.affinity_compaction import VOLTA, AffinityCompactor
from vllm_fleet.workloads.fit_level import ContainerImage, FitLevel
from vllm_fleet.workloads.node_fit import PodFit

Labels = Mapping[str, str]

_CPUS = ("amd64", "arm64")
_MAJOR, _MINOR = f"{CAPABILITY}.major", f"{CAPABILITY}.minor"
_BRANCHES = tuple(f"{prefix}.major" for prefix in DRIVER_SPELLINGS)
_CUDA_MAJORS = tuple(f"{prefix}.major" for prefix in CUDA_SPELLINGS)
_BEFORE_THE_TABLE = Version.of("10.2")
_NO_NODE: Terms = ()


def exclusion(pod_fit: PodFit, fleet: Fleet, barred: Collection[FitLevel]) -> Terms:
    """By the labels' values, which holds for nodes that join later; then by whatever marks the rest."""
    avoided = [each for each in fleet.classes if pod_fit.on(each).is_among(barred)]
    spared = [_sample(each, fleet).labels for each in fleet.classes if each not in avoided]
    shorthand = AffinityCompactor.of(fleet)
    by_cpu = {cpu: _on_cpu(pod_fit.programs, cpu, spared, shorthand) for cpu in _CPUS}
    by_facts = _by_value(CPU, by_cpu, is_closed=True)

    # What the next node of a declared pool will be like.
    keys = sorted({each.pool.label for each in fleet.classes} - {""}) or fleet.pool_labels
    doomed: list[Labels] = []
    for awaited in pod_fit.awaited(fleet):
        if awaited.standing is FitLevel.FAILS:
            doomed += [{key: awaited.node_class.pool.name} for key in keys]
        else:
            spared.append(_next_labels(awaited.node_class.pool.name, keys, fleet))
    marks = [mark for mark in doomed if _is_label(*mark.values()) and _spares(mark, spared)]

    unmarked: list[Node] = []
    for node_class in avoided:
        node = _sample(node_class, fleet)
        if selects(by_facts, node.name, node.labels):
            mark = next((mark for mark in _marks(node_class, node) if _spares(mark, spared)), None)
            marks += [mark] if mark else []
            unmarked += () if mark else fleet.classes[node_class].values()
    return tuple(dict.fromkeys(map(condensed, all_of(by_facts, _without(marks), (_not_named(unmarked),)))))


def narrowed(own: Terms, ours: Terms) -> Terms:
    """The nodes in both. A term that holds one of ours stays as it is, so a second pass adds nothing."""
    return tuple(
        dict.fromkeys(
            each
            for term in own
            for each in ((term,) if any(set(our) <= set(term) for our in ours) else all_of((term,), ours))
        )
    )


def _next_labels(pool: str, keys: Iterable[str], fleet: Fleet) -> Labels:
    """A new driver leaves the provider's label for the card as it is on the pool's old nodes."""
    marks = (mark for each in fleet.classes if each.pool.name == pool for mark in each.marks)
    lasting = {mark.key: mark.values[0] for mark in marks if not other_cards(fleet.declared[pool], [mark])}
    return dict.fromkeys(keys, pool) | lasting


def _on_cpu(
    programs: tuple[ContainerImage, ...], cpu: str, spared: Sequence[Labels], shorthand: AffinityCompactor
) -> Terms:
    """A value is left out only if it fails in itself, and no node that is to be spared carries it."""
    if _fails(programs, cpu, ()) and _spares({CPU: cpu}, spared):
        return _NO_NODE
    spared = [labels for labels in spared if labels.get(CPU, cpu) == cpu]
    drivers = (mark for mark in _failing_drivers(programs, cpu) if shorthand.redundant.isdisjoint(mark))
    marks = [mark for mark in drivers if _spares(mark, spared)]
    minors: dict[str, dict[str, Terms]] = defaultdict(dict)
    for capability in known_capabilities():
        card = {_MAJOR: str(capability.major), _MINOR: str(capability.minor)}
        fails = _fails(programs, cpu, tuple(card.items())) and _spares(card, spared)
        minors[card[_MAJOR]][card[_MINOR]] = _NO_NODE if fails else EVERY_NODE
    if shorthand.names_volta and minors["7"] == {"0": _NO_NODE, "5": EVERY_NODE}:
        del minors["7"]
        marks.append(VOLTA)
    cards = {
        major: _by_value(_MINOR, each)
        if any(each.values()) or not _spares({_MAJOR: major}, spared)
        else _NO_NODE
        for major, each in minors.items()
    }
    return all_of(_without(marks), _by_value(_MAJOR, cards))


def _failing_drivers(programs: tuple[ContainerImage, ...], cpu: str) -> Iterator[Labels]:
    """A whole CUDA major where all its branches fail, since every pod carries the list."""
    by_major: dict[int, dict[int, bool]] = defaultdict(dict)
    oldest, newest = known_branches()[0], known_branches()[-1]
    for branch in range(oldest - 5, newest + 50, 5):
        cuda = cuda_of_branch(branch) or _BEFORE_THE_TABLE
        most_favourable = {
            PRODUCT: "NVIDIA-H100",
            _BRANCHES[0]: str(branch),
            f"{DRIVER_SPELLINGS[0]}.minor": "0",
            _CUDA_MAJORS[0]: str(cuda.major),
            f"{CUDA_SPELLINGS[0]}.minor": str(99 if branch > newest else cuda.minor),
        }
        by_major[cuda.major][branch] = _fails(programs, cpu, tuple(most_favourable.items()))
    for major, branches in by_major.items():
        if all(branches.values()):
            yield from ({key: str(major)} for key in _CUDA_MAJORS)
        else:
            yield from (
                {key: str(branch)} for branch, fails in branches.items() if fails for key in _BRANCHES
            )


@lru_cache(maxsize=16384)
def _fails(programs: tuple[ContainerImage, ...], cpu: str, labels: tuple[tuple[str, str], ...]) -> bool:
    """Whether these labels condemn a node, whatever its others say."""
    node = read_labels({CPU: cpu, **dict(labels)})
    return any(program.on(node)[0] is FitLevel.FAILS for program in programs)


def _marks(node_class: NodeClass, node: Node) -> Iterator[Labels]:
    """One or two labels that all nodes of the class share, those that bar the fewest future nodes first."""
    pool = node_class.pool.label
    cards = [mark.key for mark in node_class.marks if mark.key != CPU]
    branch = next((key for key in _BRANCHES if key in node.labels), "")
    for keys in ((PRODUCT, branch), *((pool, card) for card in cards), (pool,), *((card,) for card in cards)):
        if all(key in node.labels for key in keys):
            yield {key: node.labels[key] for key in keys}


def _without(marks: Iterable[Labels]) -> Terms:
    """Leaves out each node that has all the labels of any mark."""
    rests: dict[str, dict[str, list[Labels]]] = defaultdict(lambda: defaultdict(list))
    for mark in marks:
        if not mark:
            return _NO_NODE
        (key, value), *rest = mark.items()
        rests[key][value].append(dict(rest))
    return all_of(
        *(
            _by_value(key, {value: _without(rest) for value, rest in by_value.items()})
            for key, by_value in sorted(rests.items())
        )
    )


def _by_value(key: str, selections: Mapping[str, Terms], *, is_closed: bool = False) -> Terms:
    """Holds a node to the selection for its value of a label. `is_closed`: nodes have no other value."""
    if not is_closed:
        selections = {value: terms for value, terms in selections.items() if terms != EVERY_NODE}
    values_of: dict[Terms, set[str]] = (
        defaultdict(set) if is_closed else defaultdict(set, {EVERY_NODE: set()})
    )
    for value, terms in sorted(selections.items()):
        values_of[terms].add(value)
    return tuple(
        term
        for terms, values in values_of.items()
        for term in all_of((_not_in(key, selections.keys() - values),), terms)
    ) or (_not_in(key, selections),)


def _not_named(nodes: Sequence[Node]) -> Term:
    """A requirement on a field takes one value, so hostnames come first."""
    names = sorted(node.name for node in nodes if HOSTNAME not in node.labels)
    by_name = tuple(Requirement(NAME, "NotIn", (name,), on_field=True) for name in names)
    return _not_in(HOSTNAME, {node.labels[HOSTNAME] for node in nodes if HOSTNAME in node.labels}) + by_name


def _not_in(key: str, values: Collection[str]) -> Term:
    ordered = sorted(values, key=lambda value: (len(value), value))
    return (Requirement(key, "NotIn", tuple(ordered)),) if values else ()


def _spares(mark: Labels, spared: Iterable[Labels]) -> bool:
    return not any(mark.items() <= labels.items() for labels in spared)


def _is_label(value: str) -> bool:
    return len(value) <= 63


def _sample(node_class: NodeClass, fleet: Fleet) -> Node:
    return next(iter(fleet.classes[node_class].values()))
