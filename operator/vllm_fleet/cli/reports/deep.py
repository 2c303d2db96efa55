"""What `check --deep` adds to the reports of `check`."""

from collections.abc import Sequence

from vllm_fleet.api.base import Manifest
from vllm_fleet.cli import terminal
from vllm_fleet.cli.errors import CommandError
from vllm_fleet.cli.judging import CheckResult, has_errors
from vllm_fleet.cli.options import Format
from vllm_fleet.cli.reports.check import check_report, manifests_report
from vllm_fleet.cli.reports.inspection import contents
from vllm_fleet.cli.reports.page import print_manifest
from vllm_fleet.inspection.checks.facts import policy_entries


def deep_report(answers: Sequence[CheckResult], *, of_manifests: bool) -> Manifest:
    plain = manifests_report(answers) if of_manifests else check_report(answers[0])
    report = plain.model_dump(mode="json", by_alias=True)
    for part, answer in zip(report["workloads"] if of_manifests else [report], answers, strict=True):
        for shown, image in zip([part["image"], *part.get("otherImages", ())], answer.images, strict=True):
            shown["inspections"] = [
                contents(inspection, cpu).model_dump(mode="json", by_alias=True)
                for cpu, inspection in image.inspections.items()
            ]
    return report


def print_policy_entries(answers: Sequence[CheckResult], output: Format) -> bool:
    """Returns whether it did. An entry would place a broken image as if it were sound."""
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
