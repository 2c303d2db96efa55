"""Whether a claim can serve the old pods and the new ones at once."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding, Severity
from vllm_fleet.compat.affinity.selectors import parse_terms, selects
from vllm_fleet.compat.nodes.node import Node
from vllm_fleet.util.text import some

_MANY_NODES = {"ReadWriteMany", "ReadOnlyMany"}
_TOPOLOGY_PREFIXES = ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")


@dataclass(frozen=True)
class _Limit:
    cause: str
    allows: Callable[[Node], bool]


def attachment_problem(
    claim: Manifest, volume: Manifest | None, in_use_on: Collection[str], eligible: Iterable[Node]
) -> Finding | None:
    """An Error if none of the eligible nodes can mount the claim, and a Warning if only some can."""
    nodes = list(eligible)
    limits = [*_access_limits(claim, volume, in_use_on), *(_topology_limits(volume) if volume else ())]
    binding = [limit for limit in limits if not all(map(limit.allows, nodes))]
    if not binding:
        return None
    usable = sum(all(limit.allows(node) for limit in binding) for node in nodes)
    reach = f"only {usable}" if usable else "none"
    return Finding(
        code=Code.VOLUME_CANNOT_ATTACH,
        severity=Severity.WARNING if usable else Severity.ERROR,
        message=f"The claim {claim['metadata']['name']} can attach to {reach} of the {len(nodes)} eligible "
        f"nodes: {'; '.join(limit.cause for limit in binding)}.",
        fix="Use a ReadWriteMany claim that every pool reaches, another claim, or model.cache.hostPath.",
    )


def _access_limits(claim: Manifest, volume: Manifest | None, in_use_on: Collection[str]) -> Iterator[_Limit]:
    if not in_use_on:
        return
    asked = claim["spec"].get("accessModes") or ()
    # Attachment goes by the volume's modes, which may be more than the claim asked for.
    granted = (volume["spec"] if volume else claim.get("status") or {}).get("accessModes") or asked
    in_use = f"in use on {some(sorted(in_use_on), 3)}"
    if "ReadWriteOncePod" in asked:
        yield _Limit(f"it is ReadWriteOncePod and {in_use}", lambda _: False)
    elif _MANY_NODES.isdisjoint(granted):
        yield _Limit(f"it is ReadWriteOnce and {in_use}", lambda node: node.name in in_use_on)


def _topology_limits(volume: Manifest) -> Iterator[_Limit]:
    name, labels = volume["metadata"]["name"], volume["metadata"].get("labels") or {}
    if required := (volume["spec"].get("nodeAffinity") or {}).get("required"):
        terms = parse_terms(required["nodeSelectorTerms"])
        keys = some(sorted({requirement.key for term in terms for requirement in term}), 3)
        cause = f"its volume {name} has a node affinity on {keys}"
        yield _Limit(cause, lambda node: selects(terms, node.name, node.labels))
    for scope in ("zone", "region"):
        if places := _place(labels, scope):
            yield _place_limit(name, scope, places.split("__"))


def _place_limit(volume: str, scope: str, places: list[str]) -> _Limit:
    # As to the scheduler, a node that names no place is in all of them.
    cause = f"its volume {volume} is in the {scope} {some(sorted(places), 3)}"
    return _Limit(cause, lambda node: _place(node.labels, scope) in (None, *places))


def _place(labels: Mapping[str, str], scope: str) -> str | None:
    return next(filter(None, (labels.get(f"{prefix}/{scope}") for prefix in _TOPOLOGY_PREFIXES)), None)
