"""Adds to an answer what its model and settings mean, as the operator would find before a start."""

from collections.abc import Iterator
from dataclasses import replace

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding, Severity, Verdict
from vllm_fleet.cli.judging import CheckResult
from vllm_fleet.cluster.devices import is_gpu
from vllm_fleet.compat.images.image import ImageFacts
from vllm_fleet.compat.models.fit import model_findings, node_findings
from vllm_fleet.compat.models.model import ModelFacts
from vllm_fleet.compat.models.removed_flags import dropped_findings
from vllm_fleet.compat.models.settings import Settings
from vllm_fleet.compat.nodes.fleet import NodeClass
from vllm_fleet.compat.placement import NodeGroupResult


def with_model(answer: CheckResult, settings: Settings, model: ModelFacts | Finding) -> CheckResult:
    """`model` is a finding if the hub said nothing of it."""
    image = answer.images[0].facts.started_with(settings)
    facts, notes = (model, []) if isinstance(model, ModelFacts) else (ModelFacts(), [model])
    groups = answer.groups
    if not (answer.workload and answer.workload.spec):  # Whose survey has counted its GPUs.
        groups = [_objecting(group, list(_too_few_gpus(settings, group.node_class))) for group in groups]
    findings = [*dropped_findings(image.main.vllm, settings), *notes, *model_findings(facts, image, groups)]
    groups = [_with_node_findings(group, facts, image) for group in groups]
    if any(finding.severity is Severity.ERROR for finding in findings):
        groups = [replace(group, eligible=False) for group in groups]
    return replace(answer, groups=groups, model_findings=tuple(dict.fromkeys(findings)))


def _with_node_findings(group: NodeGroupResult, model: ModelFacts, image: ImageFacts) -> NodeGroupResult:
    found = node_findings(model, image, group.node_class.facts)
    fails = any(finding.severity is Severity.ERROR for finding in found)
    return _objecting(replace(group, verdict=Verdict.INCOMPATIBLE) if fails else group, found)


def _objecting(group: NodeGroupResult, findings: list[Finding]) -> NodeGroupResult:
    is_clear = all(finding.severity is Severity.WARNING for finding in findings)
    return replace(group, eligible=group.eligible and is_clear, reasons=(*group.reasons, *findings))


def _too_few_gpus(settings: Settings, node: NodeClass) -> Iterator[Finding]:
    # A node that offers none may only lack its device plugin, which says nothing of the hardware.
    offered = max((count for resource, count in node.devices if is_gpu(resource)), default=0)
    offered = min(offered, node.shared_cards or offered)
    if 0 < offered < settings.gpus:
        yield Finding(
            code=Code.TOO_FEW_GPUS,
            message=f"The parallel sizes need {settings.gpus} GPUs on one node, and it has {offered}.",
            fix="Use larger nodes, or lower the parallel sizes.",
        )
