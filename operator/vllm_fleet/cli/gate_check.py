"""`check --gate`: other people's workloads, as the gate would judge them under Enforce."""

from dataclasses import replace

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.gate import Mode
from vllm_fleet.cli.inputs.cluster import Cluster
from vllm_fleet.cli.judging import NOT_SELECTED, CheckResult
from vllm_fleet.compat.affinity.selectors import parse_terms, selects
from vllm_fleet.compat.images.reference import ImageReference
from vllm_fleet.compat.placement import NodeGroupResult
from vllm_fleet.workloads.admission.decision import rule
from vllm_fleet.workloads.admission.scope import exemption_notes, is_left_alone
from vllm_fleet.workloads.node_fit import PodFit

_NO_CANDIDATE = Finding(
    code=Code.NOT_SELECTED,
    message="The pods' nodeName, tolerations or GPU requests leave the node out.",
    fix="Change them to use this node.",
)


def as_the_gate(answer: CheckResult, cluster: Cluster) -> CheckResult:
    workload, policy, fleet = answer.workload, cluster.policy, cluster.fleet
    assert workload
    assert workload.gpu_pod
    pod, node_name = workload.gpu_pod, workload.pod.get("nodeName")
    read = {image.reference: image.unread or image.pin for image in answer.images}
    sightings = {text: read[ImageReference.parse(text)] for text in pod.images}
    as_pod = {"kind": "Pod", "metadata": workload.pod_metadata, "spec": workload.pod}
    is_exempt = workload.kind == "DaemonSet" or workload.namespace == "kube-system"
    mode = Mode.DISABLED if is_exempt or is_left_alone(as_pod, policy.gate) else Mode.ENFORCE
    decision = rule(pod, node_name, sightings, policy, fleet, mode)

    pod_fit = PodFit(pod, sightings, policy)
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
        answer, groups=[*map(scheduled, answer.groups)], decision=replace(decision, warnings=warnings)
    )
