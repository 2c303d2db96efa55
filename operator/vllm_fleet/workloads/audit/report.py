"""The answer of an audit. Scripts rely on these keys."""

from collections.abc import Mapping

from vllm_fleet.api.base import Model
from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding, warning
from vllm_fleet.workloads.audit.inventory import WorkloadInventory
from vllm_fleet.workloads.audit.risks import Auditor, Risk, RiskAssessment
from vllm_fleet.workloads.gpu_pod import GpuPod
from vllm_fleet.workloads.node_fit import ImageLookups
from vllm_fleet.workloads.owners import Owner

_NOT_STARTED = warning(
    Code.NOT_STARTED, "The operator has made no pod template for it.", "See `vllm-fleet status`."
)


class Today(Model):
    risk: Risk
    stranded: bool


class AuditEntry(Model):
    namespace: str
    kind: str
    name: str
    risk: Risk
    reasons: list[Finding]
    pods: int
    failing_pools: list[str]
    stranded: bool
    today: Today | None
    """Under a what-if, how it stands without it."""

    @property
    def changes(self) -> bool:
        return self.today is not None and (self.today.risk, self.today.stranded) != (self.risk, self.stranded)

    @property
    def is_trouble(self) -> bool:
        return self.risk in (Risk.MISPLACED, Risk.AT_RISK) or self.newly_stranded

    @property
    def newly_stranded(self) -> bool:
        return self.stranded and self.today is not None and not self.today.stranded

    @property
    def title(self) -> str:
        return f"{self.namespace}/{self.kind}/{self.name}"


class Audit(Model):
    workloads: list[AuditEntry]


def take_audit(
    inventory: WorkloadInventory,
    lookups: Mapping[tuple[str, GpuPod], ImageLookups],
    today: Auditor,
    what_if: Auditor | None,
) -> Audit:
    workloads = inventory.workloads()

    def assess(owner: Owner, auditor: Auditor) -> RiskAssessment:
        if not (pods := workloads[owner]):
            return RiskAssessment(Risk.SAFE, (_NOT_STARTED,))
        declared = inventory.declarations.get(owner)
        return auditor.assess(pods, lambda pod: lookups[owner.namespace, pod], declared)

    def entry(owner: Owner) -> AuditEntry:
        now = assess(owner, today)
        shown = assess(owner, what_if) if what_if else now
        return AuditEntry(
            namespace=owner.namespace,
            kind=owner.kind,
            name=owner.name,
            risk=shown.risk,
            reasons=list(shown.reasons),
            pods=sum(pod.is_live for pod in workloads[owner]),
            failing_pools=list(shown.pools),
            stranded=shown.is_stranded,
            today=Today(risk=now.risk, stranded=now.is_stranded) if what_if else None,
        )

    return Audit(workloads=sorted(map(entry, sorted(workloads)), key=lambda each: each.risk.rank))
