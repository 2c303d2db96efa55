"""The report of `audit`."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from vllm_fleet.api.base import Model
from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding, Severity
from vllm_fleet.cli.inputs.gpu_workloads import Workloads
from vllm_fleet.cli.reports.page import ABSENT, ReportWriter
from vllm_fleet.util.text import count, some
from vllm_fleet.workloads.audit.risks import Auditor, Risk, RiskAssessment
from vllm_fleet.workloads.gpu_pod import GpuPod
from vllm_fleet.workloads.node_fit import Sightings
from vllm_fleet.workloads.owners import Owner

_NOT_STARTED = Finding(
    code=Code.NOT_STARTED,
    severity=Severity.WARNING,
    message="The operator has made no pod template for it.",
    fix="See `vllm-fleet status`.",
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
    workloads: Workloads,
    sightings: Mapping[tuple[str, GpuPod], Sightings],
    today: Auditor,
    what_if: Auditor | None,
) -> Audit:
    def assess(owner: Owner, auditor: Auditor) -> RiskAssessment:
        if not (subjects := workloads.subjects[owner]):
            return RiskAssessment(Risk.SAFE, (_NOT_STARTED,))
        declared = workloads.declared.get(owner)
        return auditor.assess(subjects, lambda pod: sightings[owner.namespace, pod], declared)

    def entry(owner: Owner) -> AuditEntry:
        now = assess(owner, today)
        shown = assess(owner, what_if) if what_if else now
        return AuditEntry(
            namespace=owner.namespace,
            kind=owner.kind,
            name=owner.name,
            risk=shown.risk,
            reasons=list(shown.reasons),
            pods=sum(subject.is_live for subject in workloads.subjects[owner]),
            failing_pools=list(shown.pools),
            stranded=shown.is_stranded,
            today=Today(risk=now.risk, stranded=now.is_stranded) if what_if else None,
        )

    return Audit(workloads=sorted(map(entry, sorted(workloads.subjects)), key=lambda each: each.risk.rank))


def print_audit(audit: Audit) -> None:
    page, entries = ReportWriter(), audit.workloads
    if not entries:
        page.text("No workload asks for an NVIDIA GPU.")
        return
    is_what_if = entries[0].today is not None
    risks = ("TODAY", "THEN") if is_what_if else ("RISK",)
    page.table(("NAMESPACE", "WORKLOAD", "PODS", *risks, "POOLS", "REASON"), map(_row, entries))
    _print_reasons(page, entries)
    page.gap()
    counts = Counter(entry.risk for entry in entries)
    tally = ", ".join(f"{counts[risk]} {risk}" for risk in Risk if counts[risk])
    page.text(f"{count(len(entries), 'workload')}: {tally}.")
    if is_what_if:
        changed = [entry.title for entry in entries if entry.changes]
        page.text(f"Would change: {some(changed, len(changed))}." if changed else "No workload would change.")
    if stranded := [entry.title for entry in entries if entry.newly_stranded]:
        page.text(f"Would be left with no node that can run them: {some(stranded, len(stranded))}.")


def _row(entry: AuditEntry) -> Sequence[object]:
    states = (_state(each) for each in (entry.today, entry) if each)
    codes = ", ".join(dict.fromkeys(reason.code for reason in entry.reasons))
    pools = some(entry.failing_pools) or ABSENT
    return entry.namespace, f"{entry.kind}/{entry.name}", entry.pods, *states, pools, codes


def _state(state: Today | AuditEntry) -> str:
    return f"{state.risk}, no node" if state.stranded else state.risk


def _print_reasons(page: ReportWriter, entries: Sequence[AuditEntry]) -> None:
    """Workloads with the same reasons share a paragraph, and reasons with the same fix share that."""
    alike: dict[tuple[Finding, ...], list[str]] = defaultdict(list)
    for entry in entries:
        if entry.reasons:
            alike[tuple(entry.reasons)].append(entry.title)
    for reasons, titles in alike.items():
        page.gap()
        page.text(some(titles), style="bold")
        for reason in reasons:
            page.text(reason.message, lead="  - ")
        for fix in dict.fromkeys(reason.fix for reason in reasons if reason.fix):
            page.text(fix, lead="  Fix: ")
