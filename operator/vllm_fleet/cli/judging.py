"""Puts `check`'s questions to the verdict that the operator uses."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from vllm_fleet.api.deployment import Spec
from vllm_fleet.api.findings import Finding, Severity
from vllm_fleet.cli.inputs.cluster import Cluster
from vllm_fleet.cli.inputs.images import Image
from vllm_fleet.cli.inputs.workloads import Workload
from vllm_fleet.compat.placement import Demand, Group, best_mode, survey
from vllm_fleet.compat.reference import ImageReference
from vllm_fleet.gating.ruling import Ruling
from vllm_fleet.manifests.blueprint import blueprint
from vllm_fleet.manifests.revision import Revision

_NO_NODES = Finding(
    code="NoGPUNodes",
    message="No node has an NVIDIA GPU, going by its labels and resources.",
    fix="Add a GPU node, and run NVIDIA's device plugin and GPU Feature Discovery on it.",
)
NOT_SELECTED = Finding(
    code="NotSelected",
    message="The pods' nodeSelector or node affinity leaves the node out.",
    fix="Widen it to use this node.",
)


@dataclass(frozen=True)
class Answer:
    images: Sequence[Image]
    groups: Sequence[Group]
    workload: Workload | None = None
    model_findings: Sequence[Finding] = ()
    ruling: Ruling | None = None
    """The gate's, if it was asked."""
    has_cluster: bool = True
    """Without one there are no groups, and the findings alone decide."""

    @property
    def eligible(self) -> bool:
        if not self.has_cluster:
            return not has_errors(self.findings)
        if self.has_broken_image:
            return False
        if self.ruling:
            return not (self.ruling.denial or self.ruling.none_fit)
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


def judge_image(image: Image, cluster: Cluster) -> Answer:
    return Answer([image], survey(Demand(image.facts), cluster.fleet))


def judge_workload(workload: Workload, images: Sequence[Image], cluster: Cluster) -> Answer:
    if workload.spec:
        return Answer(images, _as_the_operator(workload.name, workload.spec, images[0], cluster), workload)
    assert workload.gpu_pod
    pod, built = workload.gpu_pod, {image.reference: image.facts for image in images}
    running = (
        built[ImageReference.parse(each.image)].run_with(dict(each.env)).started_with(each.settings)
        for each in pod.containers
    )
    surveys = [survey(Demand(facts, selection=pod.selection), cluster.fleet) for facts in running]
    return Answer(images, _in_one_pod(chain(*surveys)), workload)


def _as_the_operator(name: str, spec: Spec, image: Image, cluster: Cluster) -> list[Group]:
    revision = Revision(spec, pin=image.pin)
    demand = blueprint(name, revision, cluster.policy, cluster.fleet).demand
    mode = best_mode(demand, spec.compatibility.allow, cluster.fleet)
    return blueprint(name, replace(revision, mode=mode), cluster.policy, cluster.fleet).groups


def _in_one_pod(groups: Iterable[Group]) -> list[Group]:
    """A node takes the pod only if it takes each of its images."""
    by_node: dict[str, list[Group]] = {}
    for group in groups:
        for name in group.nodes:
            by_node.setdefault(name, []).append(group)
    return [_worst_of(name, answers) for name, answers in by_node.items()]


def _worst_of(node: str, answers: Sequence[Group]) -> Group:
    reasons = (reason for answer in answers for reason in answer.reasons)
    return Group(
        node_class=answers[0].node_class,
        nodes={node: answers[0].nodes[node]},
        verdict=max((answer.verdict for answer in answers), key=lambda verdict: verdict.rank),
        eligible=all(answer.eligible for answer in answers),
        # The survey's own wording names a field that only a VLLMDeployment has.
        reasons=tuple(dict.fromkeys(NOT_SELECTED if r.code == NOT_SELECTED.code else r for r in reasons)),
    )
