"""How a pod would fare on each kind of node that it could use."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding, warning
from vllm_fleet.api.policy import PolicySpec
from vllm_fleet.compat.affinity.selectors import Terms, selects
from vllm_fleet.compat.images.image import ANY_CPU, Build, ImageFacts
from vllm_fleet.compat.images.reference import ImageReference, InvalidReference
from vllm_fleet.compat.nodes.declarations import expected_facts, expected_labels
from vllm_fleet.compat.nodes.fleet import Fleet, NodeClass
from vllm_fleet.compat.nodes.gfd import OS
from vllm_fleet.compat.nodes.pools import Pool
from vllm_fleet.manifests.revision import ImagePin
from vllm_fleet.workloads.fit_level import ContainerImage, FitLevel
from vllm_fleet.workloads.gpu_pod import GpuContainer, GpuPod

# What the registry said of an image, or why it said nothing.
ImageLookup = ImagePin | Finding
ImageLookups = Mapping[str, ImageLookup]

_DECLARE = "Declare it under images in the CompatibilityPolicy."
# These come and go as a node starts, stops or is repaired.
_PASSING_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.cilium.io/",
    "karpenter.sh/",
    "ToBeDeletedByClusterAutoscaler",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
)


@dataclass(frozen=True)
class NodeFit:
    node_class: NodeClass
    level: FitLevel
    reasons: tuple[Finding, ...]
    image: str
    """The one that fares worst."""

    def is_among(self, barred: Collection[FitLevel]) -> bool:
        """A node that is starting, or has yet to be made, lacks its facts only for now."""
        is_early = self.level is FitLevel.UNKNOWN and not self.node_class.gpus
        return self.level in barred and not is_early


class PodFit:
    def __init__(self, pod: GpuPod, lookups: ImageLookups, policy: PolicySpec) -> None:
        self.pod = pod
        self.images = tuple(
            _container_image(each, lookups.get(each.image), policy) for each in pod.containers
        )
        gaps = (_gap(image, lookups.get(image.image)) for image in self.images)
        self.findings = tuple(dict.fromkeys(filter(None, gaps)))
        """About the images alone: each lacks a fact."""

    def on(self, node_class: NodeClass) -> NodeFit:
        answers = [(*image.on(node_class.facts), image.image) for image in self.images]
        answers.sort(key=lambda answer: -answer[0])
        reasons = dict.fromkeys(reason for _, reasons, _ in answers for reason in reasons)
        return NodeFit(node_class, answers[0][0], tuple(reasons), answers[0][2])

    def candidates(self, fleet: Fleet) -> list[NodeFit]:
        """Full or not. In doubt a place that may work counts and one that fails does not: none is denied."""
        selection = self.pod.selection
        present = (
            self.on(node_class)
            for node_class, nodes in fleet.classes.items()
            if self._tolerates(node_class)
            and any(selects(selection, n.name, n.labels) for n in nodes.values())
        )
        return [
            *(each for each in present if self._has_gpus(each)),
            *(each for each in self.awaited(fleet) if _may_select(selection, each, fleet)),
        ]

    def awaited(self, fleet: Fleet) -> Iterator[NodeFit]:
        """The declared pools in which no node shows what the next one will be like."""
        shown = {node_class.pool.name for node_class in fleet.classes if not node_class.contradiction}
        for name in sorted(fleet.declared.keys() - shown):
            yield self.on(NodeClass(Pool(name, "", ()), expected_facts(fleet.declared[name])))

    def _tolerates(self, node_class: NodeClass) -> bool:
        # ExtendedResourceToleration lets a pod tolerate the taint that is named after a resource it asks for.
        resources = dict(self.pod.gpus)
        return all(
            taint.key.startswith(_PASSING_TAINTS) or taint.key in resources or self.pod.tolerates(taint)
            for taint in node_class.taints
        )

    def _has_gpus(self, node_fit: NodeFit) -> bool:
        node_class = node_fit.node_class
        if not node_class.gpus:
            return node_fit.level is not FitLevel.FAILS  # Its device plugin has yet to start.
        return all(node_class.allocatable(resource) >= count for resource, count in self.pod.gpus)


def _may_select(selection: Terms, awaited: NodeFit, fleet: Fleet) -> bool:
    """A declaration tells only some of a node's labels."""
    pool, facts = awaited.node_class.pool.name, awaited.node_class.facts
    known = dict.fromkeys(fleet.pool_labels, pool) | expected_labels(facts) | {OS: "linux"}
    if awaited.level is not FitLevel.FAILS:
        selection = tuple(tuple(each for each in term if each.key in known) for term in selection)
    return selects(selection, "", known)


def _container_image(
    container: GpuContainer, lookup: ImageLookup | None, policy: PolicySpec
) -> ContainerImage:
    pin = lookup if isinstance(lookup, ImagePin) else ImagePin()
    try:
        reference = ImageReference.parse(container.image)
        facts = pin.facts(reference, policy)
    except InvalidReference:
        facts = ImageFacts((Build(ANY_CPU),))
    running = facts.run_with(dict(container.env)).started_with(container.settings)
    return ContainerImage(
        container.image, running, container.is_vllm, policy.gate.forward_compat == "Runtime"
    )


def _gap(image: ContainerImage, lookup: ImageLookup | None) -> Finding | None:
    builds = image.facts.builds
    if any(build.cuda and build.kernels for build in builds):
        return None
    if isinstance(lookup, Finding):
        named = lookup.message if image.image in lookup.message else f"{image.image}: {lookup.message}"
        return warning(lookup.code, named, _DECLARE)
    lack = "which GPUs it has kernels for" if any(build.cuda for build in builds) else "which CUDA it needs"
    message = f"{image.image} does not say {lack}."
    return warning(Code.IMAGE_FACTS_MISSING, message, _DECLARE)
