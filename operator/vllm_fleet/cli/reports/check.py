"""`check` as JSON or YAML. Scripts rely on these keys."""

from collections.abc import Sequence

from vllm_fleet.api.base import Model
from vllm_fleet.api.findings import Finding, Verdict
from vllm_fleet.api.status import PoolStatus
from vllm_fleet.cli.inputs.images import Image
from vllm_fleet.cli.judging import CheckResult
from vllm_fleet.compat.images.image import Build
from vllm_fleet.compat.placement import by_pool
from vllm_fleet.workloads.admission.decision import AdmissionDecision, AdmissionOutcome


class PlatformReport(Model):
    cpu: str
    cuda: str | None
    architectures: list[str] | None


class ImageReport(Model):
    reference: str
    digest: str | None
    cuda: str | None
    architectures: list[str] | None
    platforms: list[PlatformReport]


class NodeVerdict(Model):
    name: str
    pool: str
    verdict: Verdict
    eligible: bool
    reasons: list[Finding]


class CheckReport(Model):
    eligible: bool
    image: ImageReport
    findings: list[Finding]
    pools: list[PoolStatus]
    nodes: list[NodeVerdict]


class _Subject(Model):
    namespace: str | None
    kind: str
    name: str


class GateReport(Model):
    outcome: AdmissionOutcome
    warnings: list[str]
    denial: str | None


class WorkloadReport(CheckReport, _Subject):
    other_images: list[ImageReport]
    path: str | None
    gate: GateReport | None


class ManifestsReport(Model):
    eligible: bool
    workloads: list[WorkloadReport]


def node_verdicts(answer: CheckResult) -> list[NodeVerdict]:
    nodes = (
        NodeVerdict(
            name=name,
            pool=group.node_class.pool.name,
            verdict=group.verdict,
            eligible=group.eligible,
            reasons=list(group.reasons),
        )
        for group in answer.groups
        for name in group.nodes
    )
    return sorted(nodes, key=lambda node: node.name)


def check_report(answer: CheckResult) -> CheckReport:
    return CheckReport(
        eligible=answer.eligible,
        image=_image(answer.images[0]),
        findings=answer.findings,
        pools=by_pool(answer.groups, answer.wanted_pools),
        nodes=node_verdicts(answer),
    )


def manifests_report(answers: Sequence[CheckResult]) -> ManifestsReport:
    workloads = [
        WorkloadReport(
            namespace=answer.workload.namespace,
            kind=answer.workload.kind,
            name=answer.workload.name,
            other_images=[_image(image) for image in answer.images[1:]],
            path=answer.workload.path,
            gate=_gate(answer.decision) if answer.decision else None,
            **dict(check_report(answer)),
        )
        for answer in answers
        if answer.workload
    ]
    return ManifestsReport(eligible=all(answer.eligible for answer in answers), workloads=workloads)


def _gate(decision: AdmissionDecision) -> GateReport:
    return GateReport(outcome=decision.outcome, warnings=list(decision.warnings), denial=decision.denial)


def _image(image: Image) -> ImageReport:
    main = _platform(image.facts.main)
    return ImageReport(
        reference=str(image.reference),
        digest=image.pin.digest,
        cuda=main.cuda,
        architectures=main.architectures,
        platforms=[_platform(build) for build in image.facts.builds],
    )


def _platform(build: Build) -> PlatformReport:
    return PlatformReport(
        cpu=build.cpu,
        cuda=str(build.cuda.value) if build.cuda else None,
        architectures=[str(target) for target in build.kernels.targets] if build.kernels else None,
    )
