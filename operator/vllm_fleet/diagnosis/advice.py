"""The fix for a cause, with what is known of the node and the image."""

from contextlib import suppress

from vllm_fleet.api.base import Model
from vllm_fleet.compat.images.image import ImageFacts
from vllm_fleet.compat.nodes.gfd import NodeFacts
from vllm_fleet.compat.tables import first_branch_for
from vllm_fleet.diagnosis.catalog import Cause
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


def advise(cause: Cause, node: NodeFacts | None = None, image: ImageFacts | None = None) -> str:
    known = {name: value for name, value in _facts(node or NodeFacts(), image).items() if value}
    with suppress(KeyError):
        return f"{cause.facts.format_map(known)} {cause.fix}".strip()
    return cause.fix


def _facts(node: NodeFacts, image: ImageFacts | None) -> dict[str, object]:
    build = (image.build_for(node.cpu) or image.main) if image else None
    cuda = build.cuda.value if build and build.cuda else None
    return {
        "cpu": node.cpu,
        "product": node.product,
        "driver": node.driver and node.driver.value,
        "capability": node.capability and node.capability.value,
        "image_cuda": cuda,
        "needed_driver": cuda and first_branch_for(cuda),
        "kernels": build and build.kernels,
    }
