"""`check` for people: the image, a row for each pool, and then the reasons."""

from collections import defaultdict
from collections.abc import Sequence

from vllm_fleet.api.findings import Finding, Verdict
from vllm_fleet.api.status import PoolStatus
from vllm_fleet.cli.inputs.images import Image
from vllm_fleet.cli.judging import CheckResult
from vllm_fleet.cli.reports.inspection import print_contents, print_tally
from vllm_fleet.cli.reports.page import ReportWriter, cell
from vllm_fleet.compat.images.image import ANY_CPU
from vllm_fleet.compat.placement import NodeGroupResult, by_pool
from vllm_fleet.util.text import count, some

_COLOURS = {Verdict.NATIVE: "green", Verdict.INCOMPATIBLE: "red"}


def print_answers(answers: Sequence[CheckResult]) -> None:
    page = ReportWriter()
    for index, answer in enumerate(answers):
        if index:
            page.gap()
        _print_answer(page, answer)
    if len(answers) > 1:
        page.gap()
        stuck = [answer.workload.name for answer in answers if answer.workload and not answer.eligible]
        is_gated = any(answer.decision or not answer.has_cluster for answer in answers)
        lacking = f"Without {'a node' if is_gated else 'one'}" if answers[0].has_cluster else "With errors"
        which = f" {lacking}: {some(stuck)}." if stuck else ""
        claim = "pass" if is_gated else "have a node"
        page.text(f"{len(answers) - len(stuck)} of {len(answers)} workloads {claim}.{which}", style="bold")


def _print_answer(page: ReportWriter, answer: CheckResult) -> None:
    if workload := answer.workload:
        name = "/".join(filter(None, (workload.namespace, workload.name)))
        page.text(f"{workload.kind} {name} {workload.path or ''}", lead="== ", style="bold")
    for image in answer.images:
        _print_image(page, image)
    print_findings(page, answer.findings)
    if answer.has_cluster:
        print_nodes(page, answer)
    else:
        print_tally(page, answer.findings)


def print_findings(page: ReportWriter, findings: Sequence[Finding]) -> None:
    for finding in findings:
        _print_findings(page, f"{finding.severity}: {finding.code}", [finding])


def print_nodes(page: ReportWriter, answer: CheckResult) -> None:
    pools = by_pool(answer.groups, answer.wanted_pools)
    if pools:
        page.gap()
        page.table(("POOL", "VERDICT", "ELIGIBLE", "REASON"), map(_row, pools))
    for pool in pools:
        _print_reasons(
            page, pool, [group for group in answer.groups if group.node_class.pool.name == pool.name]
        )
    eligible, total = sum(pool.eligible_nodes for pool in pools), sum(pool.nodes for pool in pools)
    page.gap()
    awaited = [group.node_class.pool.name for group in answer.groups if group.eligible and not group.nodes]
    more = f", and new nodes of {some(awaited)}" if awaited else ""
    page.text(
        f"Eligible: {eligible} of {count(total, 'GPU node')}{more}.",
        style="green" if answer.eligible else "red",
    )
    if decision := answer.decision:
        page.text(decision.outcome, lead="Gate: ", style="bold")
        for line in filter(None, (decision.denial, *decision.warnings)):
            page.text(line, lead="  ")


def _print_image(page: ReportWriter, image: Image) -> None:
    page.text(str(image.reference), lead="Image    ")
    if image.pin.digest:
        page.text(image.pin.digest, lead="Digest   ")
    for build in image.facts.builds:
        cpu = "" if build.cpu == ANY_CPU else f" on {build.cpu}"
        cuda, kernels = build.cuda, build.kernels
        page.text(f"{cuda.value}{cpu} (from {cuda.origin})" if cuda else f"unknown{cpu}", lead="CUDA     ")
        page.text(f"{kernels} (from {kernels.origin})" if kernels else "unknown", lead="Kernels  ")
        if inspection := image.inspections.get(build.cpu):
            print_contents(page, inspection)


def _row(pool: PoolStatus) -> Sequence[object]:
    codes = list(dict.fromkeys(reason.code for reason in pool.reasons))
    more = f" +{len(codes) - 1}" if len(codes) > 1 else ""
    verdict = cell(pool.verdict, _COLOURS.get(pool.verdict, "yellow"))
    return pool.name, verdict, f"{pool.eligible_nodes}/{pool.nodes}", "".join(codes[:1]) + more


def _print_reasons(page: ReportWriter, pool: PoolStatus, groups: Sequence[NodeGroupResult]) -> None:
    # From the groups, since a pool's own list is cut short to fit a status.
    nodes: dict[Finding, list[str]] = defaultdict(list, {reason: [] for reason in pool.reasons})
    for group in groups:
        for reason in group.reasons:
            nodes[reason] += group.nodes
    by_heading: dict[str, list[Finding]] = defaultdict(list)
    for reason, names in nodes.items():
        where = "" if len(names) in (0, pool.nodes) else f" on {some(sorted(names))}"
        by_heading[f"{pool.name}: {reason.code}{where}"].append(reason)
    for heading, reasons in by_heading.items():
        _print_findings(page, heading, reasons)


def _print_findings(page: ReportWriter, heading: str, findings: Sequence[Finding]) -> None:
    page.gap()
    page.text(heading, style="bold")
    for finding in findings:
        page.text(finding.message, lead="  ")
    for fix in dict.fromkeys(finding.fix for finding in findings):
        page.text(fix, lead="  Fix: ")
