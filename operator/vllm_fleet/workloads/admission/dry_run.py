"""What the gate would do about a pod, node by node, for `check --gate`."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.policy import Mode, PolicySpec
from vllm_fleet.compat.affinity.selectors import parse_terms, selects
from vllm_fleet.compat.images.reference import ImageReference
from vllm_fleet.compat.nodes.fleet import Fleet
from vllm_fleet.compat.placement import NodeGroupResult
from vllm_fleet.workloads.admission.decision import rule
from vllm_fleet.workloads.admission.scope import exemption_notes, is_left_alone
from vllm_fleet.workloads.check import NOT_SELECTED, CheckResult
from vllm_fleet.workloads.manifest_workload import ManifestWorkload
from vllm_fleet.workloads.node_fit import ImageLookup, PodFit

_NO_CANDIDATE = Finding(
    code=Code.NOT_SELECTED,
    message="The pods' nodeName, tolerations or GPU requests leave the node out.",
    fix="Change them to use this node.",
)


def with_admission(
    result: CheckResult,
    workload: ManifestWorkload,
    images: Mapping[ImageReference, ImageLookup],
    policy: PolicySpec,
    fleet: Fleet,
    ungated_namespaces: Collection[str],
) -> CheckResult:
    pod, as_pod = workload.gpu_pod, _pod_of(workload)
    assert pod
    lookups = {text: images[ImageReference.parse(text)] for text in pod.images}
    is_exempt = workload.namespace in ungated_namespaces or is_left_alone(as_pod, policy.gate)
    mode = Mode.DISABLED if is_exempt else Mode.ENFORCE
    node_name = as_pod["spec"].get("nodeName")
    decision = rule(pod, node_name, lookups, policy, fleet, mode)

    pod_fit = PodFit(pod, lookups, policy)
    candidates = {node_fit.node_class for node_fit in pod_fit.candidates(fleet)}
    admitted = replace(pod, affinity=parse_terms(decision.terms)) if decision.terms else pod

    def scheduled(group: NodeGroupResult) -> NodeGroupResult:
        """The verdict stays. Eligible is what the scheduler may choose once the gate has had its say."""
        if not group.nodes:
            return group
        [(name, node)] = group.nodes.items()
        reasons = pod_fit.on(group.node_class).reasons
        if not selects(pod.selection, name, node.labels):
            return replace(group, eligible=False, reasons=(*reasons, NOT_SELECTED))
        if name != node_name if node_name else group.node_class not in candidates:
            return replace(group, eligible=False, reasons=(*reasons, _NO_CANDIDATE))
        is_open = bool(node_name) or selects(admitted.selection, name, node.labels)
        return replace(group, eligible=is_open and not decision.denial, reasons=reasons)

    warnings = (*decision.warnings, *exemption_notes(as_pod, policy.gate))
    return replace(
        result, groups=[*map(scheduled, result.groups)], decision=replace(decision, warnings=warnings)
    )


def _pod_of(workload: ManifestWorkload) -> Manifest:
    """As the gate will see it, once the workload has made it from its template."""
    owners = {} if workload.kind == "Pod" else {"ownerReferences": [{"kind": workload.kind}]}
    return {"kind": "Pod", "metadata": workload.pod_metadata | owners, "spec": workload.pod}
