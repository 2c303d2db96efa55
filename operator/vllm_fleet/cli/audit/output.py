"""`audit` for people."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from vllm_fleet.api.findings import Finding
from vllm_fleet.cli.output import ABSENT, ReportWriter
from vllm_fleet.util.text import count, some
from vllm_fleet.workloads.audit.report import Audit, AuditEntry, Today
from vllm_fleet.workloads.audit.risks import Risk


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
        page.text(f"Would change: {', '.join(changed)}." if changed else "No workload would change.")
    if stranded := [entry.title for entry in entries if entry.newly_stranded]:
        page.text(f"Would be left with no node that can run them: {', '.join(stranded)}.")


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
