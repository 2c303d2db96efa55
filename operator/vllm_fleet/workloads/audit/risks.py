"""Whether a workload's pods are, or could be, on a node that cannot run them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding, Severity, warning
from vllm_fleet.api.policy import PolicySpec
from vllm_fleet.compat.affinity.selectors import selects
from vllm_fleet.compat.nodes.declarations import DECLARED
from vllm_fleet.compat.nodes.fleet import Fleet, NodeClass
from vllm_fleet.util.text import some
from vllm_fleet.workloads.audit.inventory import AuditedPod, Declaration
from vllm_fleet.workloads.audit.node_index import NAMES_KEPT, NodeIndex
from vllm_fleet.workloads.gpu_pod import GpuPod
from vllm_fleet.workloads.node_fit import FitLevel, ImageLookups, NodeFit, PodFit


class Risk(StrEnum):
    """Worst first."""

    MISPLACED = "Misplaced"
    AT_RISK = "AtRisk"
    UNKNOWN = "Unknown"
    SAFE = "Safe"

    @property
    def rank(self) -> int:
        return list(Risk).index(self)


@dataclass(frozen=True)
class RiskAssessment:
    risk: Risk
    reasons: tuple[Finding, ...] = ()
    pools: tuple[str, ...] = ()
    """Where it fails."""
    is_stranded: bool = False
    """Some pod of it has no node that it may use and that may run it."""


@dataclass(frozen=True)
class Auditor:
    policy: PolicySpec
    index: NodeIndex
    changed: Collection[str] = ()
    """Nodes that a what-if has changed or removed. Their pods must find a place again."""

    @classmethod
    def of(cls, policy: PolicySpec, fleet: Fleet, changed: Collection[str] = ()) -> "Auditor":
        return cls(policy, NodeIndex(fleet), changed)

    def assess(
        self,
        pods: Iterable[AuditedPod],
        lookups: Callable[[GpuPod], ImageLookups],
        declared: Declaration | None = None,
    ) -> RiskAssessment:
        replicas: dict[GpuPod, list[AuditedPod]] = defaultdict(list)
        for audited in pods:
            replicas[audited.pod].append(audited)
        parts = [
            part
            for pod, alike in replicas.items()
            for part in self._parts(self._pod_fit(pod, lookups(pod), declared), alike)
        ]
        parts.sort(key=lambda part: part.risk.rank)
        return RiskAssessment(
            parts[0].risk if parts else Risk.SAFE,
            tuple(dict.fromkeys(reason for part in parts for reason in part.reasons)),
            tuple(sorted({pool for part in parts for pool in part.pools})),
            any(part.is_stranded for part in parts),
        )

    def _pod_fit(self, pod: GpuPod, seen: ImageLookups, declared: Declaration | None) -> PodFit:
        plain = PodFit(pod, seen, self.policy)
        if declared is None:
            return plain
        informed = PodFit(pod, declared.added_to(seen), self.policy)
        if informed.findings and any(isinstance(lookup, Finding) for lookup in seen.values()):
            informed.findings = plain.findings  # Only these say why the registry did not tell the rest.
        return informed

    def _parts(self, pod_fit: PodFit, pods: Sequence[AuditedPod]) -> Iterator[RiskAssessment]:
        placed = [audited for audited in pods if self._stays(audited)]
        yield from self._where_they_are(pod_fit, placed)
        yield from self._where_they_crash(pod_fit, placed)
        if movable := [audited for audited in pods if not audited.is_tied]:
            reach = self.index.reach(pod_fit.pod.selection)
            candidates = pod_fit.candidates(reach.fleet)
            told = {self.index.class_of.get(audited.node or "") for audited in placed}
            for node_fit in (each for each in candidates if each.node_class not in told):
                names = list(reach.fleet.classes.get(node_fit.node_class, ()))
                place = _place(node_fit.node_class, names, reach.counts.get(node_fit.node_class, 0))
                yield _part(node_fit, pod_fit, Risk.AT_RISK, f"A pod could land {place}")
            has_room = any(node_fit.level is not FitLevel.FAILS for node_fit in candidates)
            if not has_room and not all(self._is_settled(pod_fit, audited) for audited in movable):
                yield _STRANDED
        if tied := [self._is_settled(pod_fit, audited) for audited in pods if audited.is_tied]:
            # A DaemonSet loses nothing with a node that goes.
            is_daemon = pods[0].owner.kind == "DaemonSet"
            if not (any(tied) if is_daemon else all(tied)):
                yield _TIED

    def _where_they_are(self, pod_fit: PodFit, placed: Iterable[AuditedPod]) -> Iterator[RiskAssessment]:
        hosts: dict[tuple[NodeClass | None, bool], set[str]] = defaultdict(set)
        for audited in placed:
            hosts[self.index.class_of.get(audited.node or ""), audited.is_live].add(audited.node or "")
        for (node_class, is_live), nodes in hosts.items():
            names = sorted(nodes)
            if node_class is None:
                yield RiskAssessment(Risk.UNKNOWN, (_unseen(names),))
                continue
            risk, verb = (Risk.MISPLACED, "is") if is_live else (Risk.AT_RISK, "would land")
            place = _place(node_class, names, len(names))
            yield _part(pod_fit.on(node_class), pod_fit, risk, f"A pod {verb} {place}")

    def _where_they_crash(self, pod_fit: PodFit, placed: Iterable[AuditedPod]) -> Iterator[RiskAssessment]:
        """A crash outweighs what labels and declarations say of a node."""
        hosts: dict[tuple[NodeClass, Finding], set[str]] = defaultdict(set)
        for audited in placed:
            node = audited.node or ""
            if audited.crash and node in self.index.class_of and node not in self.changed:
                hosts[self.index.class_of[node], audited.crash].add(node)
        for (node_class, crash), nodes in hosts.items():
            if pod_fit.on(node_class).level is FitLevel.FAILS:
                continue
            message = f"A pod is {_place(node_class, sorted(nodes), len(nodes))}: {crash.message}"
            reasons, driver = (crash.model_copy(update={"message": message}),), node_class.facts.driver
            if crash.severity is Severity.ERROR:
                yield RiskAssessment(Risk.MISPLACED, reasons, (node_class.pool.name,))
            elif driver and driver.origin == DECLARED:
                yield RiskAssessment(Risk.UNKNOWN, reasons)

    def _stays(self, audited: AuditedPod) -> bool:
        """A new driver means a drain or a reboot, after which the pod's affinity counts again."""
        if audited.node not in self.changed:
            return audited.node is not None
        node = self.index.nodes.get(audited.node or "")
        return node is not None and selects(audited.pod.selection, node.name, node.labels)

    def _is_settled(self, pod_fit: PodFit, audited: AuditedPod) -> bool:
        """On a node where it is not known to fail."""
        node_class = self.index.class_of.get(audited.node or "")
        return self._stays(audited) and not (node_class and pod_fit.on(node_class).level is FitLevel.FAILS)


def _part(node_fit: NodeFit, pod_fit: PodFit, if_it_fails: Risk, where: str) -> RiskAssessment:
    if node_fit.level is FitLevel.RUNS:
        return RiskAssessment(Risk.SAFE)
    fails = node_fit.level is FitLevel.FAILS
    severity = Severity.ERROR if fails else Severity.WARNING
    reasons = tuple(
        Finding(code=reason.code, severity=severity, message=f"{where}: {reason.message}", fix=reason.fix)
        for reason in node_fit.reasons
        if not fails or reason.severity is node_fit.reasons[0].severity
    )
    if fails:
        return RiskAssessment(if_it_fails, reasons, (node_fit.node_class.pool.name,))
    if node_fit.level is FitLevel.UNKNOWN:
        # What the image does not say is said once, not for every pool.
        return RiskAssessment(Risk.UNKNOWN, pod_fit.findings or reasons)
    return RiskAssessment(Risk.SAFE, reasons)


def _place(node_class: NodeClass, names: Sequence[str], count: int) -> str:
    nodes = some(names, NAMES_KEPT, total=count) if count else "a node that it has yet to get"
    return f"in the pool {node_class.pool.name}, on {nodes}"


def _unseen(names: Sequence[str]) -> Finding:
    return warning(
        Code.NODE_NOT_FOUND,
        f"It is bound to a node that is gone or shows no NVIDIA GPU: {some(names, NAMES_KEPT)}.",
        "Check that the node exists, and that its device plugin runs.",
    )


def _stranded(message: str, fix: str) -> RiskAssessment:
    reason = warning(Code.NO_NODE_FITS, message, fix)
    return RiskAssessment(Risk.SAFE, (reason,), is_stranded=True)


_STRANDED = _stranded(
    "No node or declared pool that it may use can run it.",
    "Add such a pool, or change its image or placement. Declare a pool that has scaled to zero.",
)
_TIED = _stranded(
    "It cannot move, and its node is gone or cannot run it.", "Create it anew on a node that can run it."
)
