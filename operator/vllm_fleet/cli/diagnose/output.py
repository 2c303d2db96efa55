"""The report of `diagnose`."""

from vllm_fleet.api.base import Model
from vllm_fleet.cli.output import ReportWriter
from vllm_fleet.compat.images.image import ImageFacts
from vllm_fleet.compat.nodes.gfd import NodeFacts
from vllm_fleet.diagnosis.advice import advise
from vllm_fleet.diagnosis.scanner import Diagnosis


class DiagnosisReport(Model):
    cause: str | None = None
    message: str
    evidence: str | None = None
    fix: str | None = None


def diagnosis_report(
    diagnosis: Diagnosis, node: NodeFacts | None = None, image: ImageFacts | None = None
) -> DiagnosisReport:
    cause, evidence = diagnosis.cause, diagnosis.evidence
    if cause is None:
        message = "It failed, for no cause that is known." if evidence else "There is no sign of a failure."
        return DiagnosisReport(message=message, evidence=evidence)
    fix = advise(cause, node, image)
    return DiagnosisReport(cause=cause.code, message=cause.summary, evidence=evidence, fix=fix)


def print_diagnosis(report: DiagnosisReport) -> None:
    page = ReportWriter()
    if report.cause:
        page.text(f"{report.cause}: {report.message}", lead="Cause:    ", style="bold")
    else:
        page.text(report.message)
    for lead, text in (("Evidence: ", report.evidence), ("Fix:      ", report.fix)):
        if text:
            page.text(text, lead=lead)
