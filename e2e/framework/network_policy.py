"""What NetworkPolicies would allow. The lab's network enforces none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network

from e2e.lab.api import Object


@dataclass(frozen=True)
class Party:
    """A pod, or with no namespace a host outside the pods' network."""

    namespace: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    address: str = "0.0.0.0"

    @classmethod
    def of(cls, pod: Object) -> "Party":
        return cls(pod["metadata"]["namespace"], pod["metadata"]["labels"])


def allows(
    policies: Sequence[Object], source: Party, target: Party, port: int, protocol: str = "TCP"
) -> bool:
    """For policies as the API server returns them, with their defaults."""
    may_leave = _permits(policies, "Egress", source, target, (port, protocol))
    return may_leave and _permits(policies, "Ingress", target, source, (port, protocol))


def _permits(policies: Sequence[Object], way: str, own: Party, other: Party, port: tuple[int, str]) -> bool:
    governing = [
        policy["spec"]
        for policy in policies
        if policy["metadata"]["namespace"] == own.namespace
        and way in policy["spec"]["policyTypes"]
        and _selects(policy["spec"]["podSelector"], own.labels)
    ]
    for rule in (rule for spec in governing for rule in spec.get(way.lower(), ())):
        ports = [(each["port"], each["protocol"]) for each in rule.get("ports", ())]
        peers = rule.get("from") or rule.get("to")
        if (not ports or port in ports) and (not peers or any(_covers(p, other, own) for p in peers)):
            return True
    return not governing


def _covers(peer: Object, other: Party, own: Party) -> bool:
    if "ipBlock" in peer:
        return ip_address(other.address) in ip_network(peer["ipBlock"]["cidr"])
    if other.namespace is None:
        return False
    name = "kubernetes.io/metadata.name"
    namespaces = peer.get("namespaceSelector", {"matchLabels": {name: own.namespace}})
    return _selects(namespaces, {name: other.namespace}) and _selects(
        peer.get("podSelector", {}), other.labels
    )


def _selects(selector: Object, labels: Mapping[str, str]) -> bool:
    expressions = selector.get("matchExpressions", ())
    if any(each["operator"] != "Exists" for each in expressions):
        raise NotImplementedError("Of the operators, only Exists is understood")
    wanted: dict[str, str] = selector.get("matchLabels", {})
    return wanted.items() <= labels.items() and all(each["key"] in labels for each in expressions)
