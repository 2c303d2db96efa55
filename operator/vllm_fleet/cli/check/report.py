"""`check` as JSON or YAML. Scripts rely on these keys."""

from collections.abc import Sequence

from vllm_fleet.api.base import Manifest, Model
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.status import PoolStatus
from vllm_fleet.cli import terminal
from vllm_fleet.cli.check.run import Checked
from vllm_fleet.cli.errors import CommandError
from vllm_fleet.cli.inputs.images import Image
from vllm_fleet.cli.options import Format
from vllm_fleet.cli.output import print_manifest
from vllm_fleet.cli.verdict_output import NodeVerdict, contents, node_verdicts
from vllm_fleet.compat.images.image import Build
from vllm_fleet.workloads.admission.decision import AdmissionDecision, AdmissionOutcome
from vllm_fleet.workloads.check import has_errors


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


class CheckReport(Model):
    eligible: bool
    image: ImageReport
    findings: list[Finding]
    pools: list[PoolStatus]
    nodes: list[NodeVerdict]


class _WorkloadName(Model):
    namespace: str | None
    kind: str
    name: str


class GateReport(Model):
    outcome: AdmissionOutcome
    warnings: list[str]
    denial: str | None


class WorkloadReport(CheckReport, _WorkloadName):
    other_images: list[ImageReport]
    path: str | None
    gate: GateReport | None


class ManifestsReport(Model):
    eligible: bool
    workloads: list[WorkloadReport]


def check_report(answer: Checked) -> CheckReport:
    return CheckReport(
        eligible=answer.result.eligible,
        image=_image(answer.images[0]),
        findings=answer.result.findings,
        pools=answer.result.pools,
        nodes=node_verdicts(answer.result),
    )


def manifests_report(answers: Sequence[Checked]) -> ManifestsReport:
    workloads = [
        WorkloadReport(
            namespace=answer.workload.namespace,
            kind=answer.workload.kind,
            name=answer.workload.name,
            other_images=[_image(image) for image in answer.images[1:]],
            path=answer.workload.path,
            gate=_gate(answer.result.decision) if answer.result.decision else None,
            **dict(check_report(answer)),
        )
        for answer in answers
        if answer.workload
    ]
    return ManifestsReport(eligible=all(answer.result.eligible for answer in answers), workloads=workloads)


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


def deep_report(answers: Sequence[Checked], *, of_manifests: bool) -> Manifest:
    plain = manifests_report(answers) if of_manifests else check_report(answers[0])
    report = plain.model_dump(mode="json", by_alias=True)
    for part, answer in zip(report["workloads"] if of_manifests else [report], answers, strict=True):
        for shown, image in zip([part["image"], *part.get("otherImages", ())], answer.images, strict=True):
            shown["inspections"] = [
                contents(inspection, cpu).model_dump(mode="json", by_alias=True)
                for cpu, inspection in image.inspections.items()
            ]
    return report


def print_policy_entries(answers: Sequence[Checked], output: Format) -> bool:
    """Returns whether it did. An entry would place a broken image as if it were sound."""
    from vllm_fleet.inspection.checks.facts import policy_entries

    images = {image.pin.digest: image for answer in answers for image in answer.images if image.pin.digest}
    findings = list(dict.fromkeys(f for answer in answers for image in answer.images for f in image.findings))
    for finding in findings:
        (terminal.error if has_errors([finding]) else terminal.warn)(f"{finding.code}: {finding}")
    if has_errors(findings):
        return False
    entries = []
    for digest, image in images.items():
        if not (own := policy_entries(digest, image.pin.measured, len(image.facts.builds))):
            raise CommandError(f"the files of {image.reference} tell neither its CUDA nor its architectures")
        entries += [{"match": digest} | entry.model_dump(by_alias=True, exclude_none=True) for entry in own]
    print_manifest({"images": entries}, Format.JSON if output is Format.JSON else Format.YAML)
    return True
