"""ResourceQuotas, and what a pod costs under them by the API server's arithmetic. Amounts are thousandths."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from vllm_fleet.api.base import Manifest
from vllm_fleet.cluster.devices import pod_total
from vllm_fleet.compat.affinity.selectors import Requirement
from vllm_fleet.util.quantity import parse_quantity

_COMPUTE = ("cpu", "memory", "ephemeral-storage")
# These decide a pod's class of service, and a LimitRange may fill in those that it leaves out.
DEFAULTED = ("requests.cpu", "requests.memory", "limits.cpu", "limits.memory")
_REFUSAL = re.compile(r"exceeded quota: (\S+), requested: (\S+), used: ")


@dataclass(frozen=True, slots=True)
class QuotaUse:
    """Of one pod."""

    amounts: tuple[tuple[str, int], ...] = ()
    scopes: tuple[tuple[str, str], ...] = ()
    """Those that do not follow from its amounts, as if they were labels."""

    def at_least(self, amounts: Mapping[str, int]) -> "QuotaUse":
        return QuotaUse(tuple((Counter(dict(self.amounts)) | Counter(amounts)).items()), self.scopes)


@dataclass(frozen=True)
class Quota:
    namespace: str
    name: str
    hard: Mapping[str, int]
    used: Mapping[str, int]
    scopes: tuple[Requirement, ...] = ()

    def charge(self, use: QuotaUse) -> dict[str, int]:
        """By the names in `hard`. Nothing for a pod outside its scopes."""
        amounts = dict(use.amounts)
        quality = "BestEffort" if amounts.keys().isdisjoint(DEFAULTED) else "NotBestEffort"
        if not all(scope.matches("", {quality: "", **dict(use.scopes)}) for scope in self.scopes):
            return {}
        return {name: amounts[_canonical(name)] for name in self.hard if _canonical(name) in amounts}

    def admits(self, use: QuotaUse) -> bool:
        return all(self.used[name] + amount <= self.hard[name] for name, amount in self.charge(use).items())


@dataclass(frozen=True)
class RefusedPods:
    """A ReplicaSet that a quota keeps from creating pods."""

    quota: str
    replicas: int
    template: QuotaUse
    requested: Mapping[str, int]
    """As the refusal has it, so with whatever admission has added."""


def read_quota(manifest: Manifest) -> Quota | None:
    """None if it does not limit pods. Admission goes by its status, and so do we."""
    metadata, spec, status = manifest["metadata"], manifest.get("spec") or {}, manifest.get("status") or {}
    limits = (status.get("hard") or {}).items()
    hard = {name: _thousandths(amount) for name, amount in limits if _canonical(name)}
    used = {name: _thousandths((status.get("used") or {}).get(name)) for name in hard}
    scopes = [Requirement(name, "Exists", ()) for name in spec.get("scopes") or ()]
    for each in (spec.get("scopeSelector") or {}).get("matchExpressions") or ():
        scopes.append(Requirement(each["scopeName"], each["operator"], tuple(each.get("values") or ())))
    return Quota(metadata["namespace"], metadata["name"], hard, used, tuple(scopes)) if hard else None


def read_refusal(replica_set: Manifest, failure: str | None) -> RefusedPods | None:
    if not (found := _REFUSAL.search(failure or "")):
        return None
    pairs, spec = (each.partition("=") for each in found[2].split(",")), replica_set["spec"]
    requested = {_canonical(name): _thousandths(amount) for name, _, amount in pairs}
    return RefusedPods(found[1], spec["replicas"], quota_use(spec["template"]["spec"]), requested)


def quota_use(pod_spec: Manifest) -> QuotaUse:
    with suppress(AttributeError, TypeError):  # A podTemplate that the API server has yet to refuse.
        amounts = pod_total(pod_spec, _amounts)
        # The pod's own figures replace its containers', but a limit does not replace their requests.
        whole = pod_spec.get("resources") or {}
        for name, amount in _amounts(pod_spec).items():
            side, _, resource = name.partition(".")
            if resource in (whole.get(side) or {}) or name not in amounts:
                amounts[name] = amount
        overhead = _amounts({"resources": {"limits": pod_spec.get("overhead")}})
        amounts.update({k: v for k, v in overhead.items() if k in amounts or k.startswith("requests.")})
        return _shared((*sorted(amounts.items()), ("pods", 1000)), tuple(_scopes(pod_spec).items()))
    return QuotaUse()


def as_quantity(thousandths: int) -> str:
    units = (("Gi", 1000 << 30), ("Mi", 1000 << 20), ("", 1000), ("m", 1))
    return (
        next(f"{thousandths // n}{unit}" for unit, n in units if thousandths % n == 0) if thousandths else "0"
    )


_shared = lru_cache(maxsize=256)(QuotaUse)


def _amounts(container: Manifest) -> Counter[str]:
    resources = container.get("resources") or {}
    limits = resources.get("limits") or {}
    named = {f"requests.{name}": each for name, each in (limits | (resources.get("requests") or {})).items()}
    named |= {f"limits.{name}": limits[name] for name in _COMPUTE if name in limits}
    return +Counter({name: _thousandths(each) for name, each in named.items()})


def _scopes(pod_spec: Manifest) -> dict[str, str]:
    scopes = {"NotTerminating" if pod_spec.get("activeDeadlineSeconds") is None else "Terminating": ""}
    if priority := pod_spec.get("priorityClassName"):
        scopes["PriorityClass"] = priority
    kinds = ((pod_spec.get("affinity") or {}).get(kind) or {} for kind in ("podAffinity", "podAntiAffinity"))
    terms = (each.get("podAffinityTerm", each) for kind in kinds for rule in kind.values() for each in rule)
    if any(term.get("namespaces") or "namespaceSelector" in term for term in terms):
        scopes["CrossNamespacePodAffinity"] = ""
    return scopes


def _canonical(name: str) -> str:
    """The name in a QuotaUse. Empty for what a quota counts of other kinds."""
    if name in _COMPUTE or name.startswith("hugepages-"):
        return f"requests.{name}"
    if name in ("pods", "count/pods"):
        return "pods"
    return name if name.startswith(("requests.", "limits.")) and name != "requests.storage" else ""


def _thousandths(quantity: object) -> int:
    return math.ceil((parse_quantity(quantity) or 0) * 1000)
