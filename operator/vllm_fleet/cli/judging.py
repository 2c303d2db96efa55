"""Puts `check`'s questions to the verdict that the operator uses."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from vllm_fleet.api.codes import Code
from vllm_fleet.api.deployment import Spec
from vllm_fleet.api.findings import Finding, Severity
from vllm_fleet.cli.inputs.cluster import Cluster
from vllm_fleet.cli.inputs.images import Image
from vllm_fleet.cli.inputs.workloads import ManifestWorkload
from vllm_fleet.compat.images.reference import ImageReference
from vllm_fleet.compat.placement import NodeGroupResult, PodRequirements, best_mode, survey
from vllm_fleet.manifests.resolved_revision import resolved
from vllm_fleet.manifests.revision import Revision
from vllm_fleet.workloads.admission.decision import AdmissionDecision

_NO_NODES = Finding(
    code=Code.NO_GPU_NODES,
    message="No node has an NVIDIA GPU, going by its labels and resources.",
    fix="Add a GPU node, and run NVIDIA's device plugin and GPU Feature Discovery on it.",
)
NOT_SELECTED = Finding(
    code=Code.NOT_SELECTED,
    message="The pods' nodeSelector or node affinity leaves the node out.",
    fix="Widen it to use this node.",
)


@dataclass(frozen=True)
class CheckResult:
    images: Sequence[Image]
    groups: Sequence[NodeGroupResult]
    workload: ManifestWorkload | None = None
    model_findings: Sequence[Finding] = ()
    decision: AdmissionDecision | None = None
    """The gate's, if it was asked."""
    has_cluster: bool = True
    """Without one there are no groups, and the findings alone decide."""

    @property
    def eligible(self) -> bool:
        if not self.has_cluster:
            return not has_errors(self.findings)
        if self.has_broken_image:
            return False
        if self.decision:
            return not (self.decision.denial or self.decision.none_fit)
        return any(group.eligible for group in self.groups)

    @property
    def has_broken_image(self) -> bool:
        return any(has_errors(image.findings) for image in self.images)

    @property
    def wanted_pools(self) -> Sequence[str]:
        return self.workload.spec.placement.pools if self.workload and self.workload.spec else ()

    @property
    def findings(self) -> list[Finding]:
        """Those that concern no single node."""
        about_images = [finding for image in self.images for finding in image.findings]
        return [
            *about_images,
            *self.model_findings,
            *([_NO_NODES] if self.has_cluster and not self.groups else []),
        ]


def has_errors(findings: Iterable[Finding]) -> bool:
    return any(finding.severity is Severity.ERROR for finding in findings)


def judge_image(image: Image, cluster: Cluster) -> CheckResult:
    return CheckResult([image], survey(PodRequirements(image.facts), cluster.fleet))


def judge_workload(workload: ManifestWorkload, images: Sequence[Image], cluster: Cluster) -> CheckResult:
    if workload.spec:
        return CheckResult(
            images, _as_the_operator(workload.name, workload.spec, images[0], cluster), workload
        )
    assert workload.gpu_pod
    pod, built = workload.gpu_pod, {image.reference: image.facts for image in images}
    running = (
        built[ImageReference.parse(each.image)].run_with(dict(each.env)).started_with(each.settings)
        for each in pod.containers
    )
    surveys = [survey(PodRequirements(facts, selection=pod.selection), cluster.fleet) for facts in running]
    return CheckResult(images, _in_one_pod(chain(*surveys)), workload)


def _as_the_operator(name: str, spec: Spec, image: Image, cluster: Cluster) -> list[NodeGroupResult]:
    revision = Revision(spec, pin=image.pin)
    demand = resolved(name, revision, cluster.policy, cluster.fleet).demand
    mode = best_mode(demand, spec.compatibility.allow, cluster.fleet)
    return resolved(name, replace(revision, mode=mode), cluster.policy, cluster.fleet).groups


def _in_one_pod(groups: Iterable[NodeGroupResult]) -> list[NodeGroupResult]:
    """A node takes the pod only if it takes each of its images."""
    by_node: dict[str, list[NodeGroupResult]] = {}
    for group in groups:
        for name in group.nodes:
            by_node.setdefault(name, []).append(group)
    return [_worst_of(name, answers) for name, answers in by_node.items()]


def _worst_of(node: str, answers: Sequence[NodeGroupResult]) -> NodeGroupResult:
    reasons = (reason for answer in answers for reason in answer.reasons)
    return NodeGroupResult(
        node_class=answers[0].node_class,
        nodes={node: answers[0].nodes[node]},
        verdict=max((answer.verdict for answer in answers), key=lambda verdict: verdict.rank),
        eligible=all(answer.eligible for answer in answers),
        # The survey's own wording names a field that only a VLLMDeployment has.
        reasons=tuple(dict.fromkeys(NOT_SELECTED if r.code == NOT_SELECTED.code else r for r in reasons)),
    )
