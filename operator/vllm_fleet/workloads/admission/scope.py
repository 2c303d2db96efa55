"""Which pods and which edits the gate concerns itself with, and how strictly."""

from collections.abc import Iterable

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.names import DEPLOYMENT_LABEL, GROUP, NAMESPACE_NAME, REVISION_LABEL
from vllm_fleet.api.pod import PodInputs
from vllm_fleet.api.policy import EXEMPT_ANNOTATION, Gate, Mode
from vllm_fleet.workloads.gpu_pod import gpu_pod, pod_template_of

_MIRROR_ANNOTATION = "kubernetes.io/config.mirror"
_POD_WEBHOOK = f"pods.{GROUP}"
# These must reach every node, a broken one most of all.
_VALIDATORS = ("nvidia-cuda-validator", "nvidia-device-plugin-validator", "nvidia-operator-validator")

_DECIDING_FIELDS = (*(field.alias or name for name, field in PodInputs.model_fields.items()), "compatibility")


def mode_in(namespace_label: str | None, gate: Gate) -> Mode:
    """A label that names no mode overrides nothing."""
    return next((mode for mode in Mode if mode.lower() == (namespace_label or "").lower()), gate.mode)


def excluded_namespaces(configurations: Iterable[Manifest]) -> set[str]:
    """Those whose pods the API server never sends to the gate, by the MutatingWebhookConfigurations."""
    hooks = (hook for each in configurations for hook in each.get("webhooks") or ())
    selectors = (hook.get("namespaceSelector") or {} for hook in hooks if hook["name"] == _POD_WEBHOOK)
    return {"kube-system"}.union(  # The chart always excludes it.
        *(
            expression["values"]
            for selector in selectors
            for expression in selector.get("matchExpressions") or ()
            if (expression["key"], expression["operator"]) == (NAMESPACE_NAME, "NotIn")
        )
    )


def is_left_alone(template: Manifest, gate: Gate) -> bool:
    """`template` is a pod, or a workload's pod template."""
    metadata = template.get("metadata") or {}
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    return (
        any(map(_is_a_node_service, metadata.get("ownerReferences") or ()))
        or _MIRROR_ANNOTATION in annotations
        or labels.get("app") in _VALIDATORS
        or labels.get("app.kubernetes.io/managed-by") == "gpu-operator"
        or (DEPLOYMENT_LABEL in labels and REVISION_LABEL in labels)  # Ours have a stricter affinity.
        or (gate.exemptions == "Allow" and asks_for_exemption(template))
    )


def exemption_notes(manifest: Manifest, gate: Gate) -> list[str]:
    """Warnings about an exemption that has no effect."""
    template = pod_template_of(manifest) or {}
    if not (asks_for_exemption(manifest) or asks_for_exemption(template)):
        return []
    if gate.exemptions == "Forbid":
        return [f"{EXEMPT_ANNOTATION} is ignored: the CompatibilityPolicy forbids exemptions."]
    if not asks_for_exemption(template):
        return [f"{EXEMPT_ANNOTATION} is ignored here: put it in the pod template's annotations."]
    return []


def _is_a_node_service(owner: Manifest) -> bool:
    is_nvidias = str(owner.get("apiVersion")).startswith("nvidia.com/")
    return owner.get("kind") == "DaemonSet" or (is_nvidias and owner.get("kind") == "ClusterPolicy")


def asks_for_exemption(manifest: Manifest) -> bool:
    reason = ((manifest.get("metadata") or {}).get("annotations") or {}).get(EXEMPT_ANNOTATION)
    return str(reason or "").strip().lower() not in ("", "false")


def may_deny_workload(old: Manifest | None, new: Manifest) -> bool:
    # Nobody would see the denial of a CronJob's Job. The CronJob was judged, and the pod will be.
    return not _is_scheduled(new) and (old is None or not _keeps_images_and_placement(old, new))


def _keeps_images_and_placement(old: Manifest, new: Manifest) -> bool:
    before, after = ((pod_template_of(each) or {}).get("spec", {}) for each in (old, new))
    try:
        return bool(before == after) or _images_and_placement(before) == _images_and_placement(after)
    except ValueError:
        return False


def keeps_its_decision(old: Manifest, new: Manifest) -> bool:
    """Beside images and placement, a decision rests on the exemption, some variables and vLLM's flags."""
    before, after = (pod_template_of(each) or {"spec": {}} for each in (old, new))
    is_moved = before["spec"].get("nodeName") != after["spec"].get("nodeName")
    if is_moved or asks_for_exemption(before) != asks_for_exemption(after):
        return False
    try:
        return bool(before["spec"] == after["spec"]) or gpu_pod(before["spec"]) == gpu_pod(after["spec"])
    except ValueError:
        return False


def keeps_its_pods(old: Manifest, new: Manifest) -> bool:
    """For a VLLMDeployment: whether all that decides where it can run is as it was."""
    return all(old["spec"].get(field) == new["spec"].get(field) for field in _DECIDING_FIELDS)


def _is_scheduled(workload: Manifest) -> bool:
    """`kubectl create job --from` names the CronJob as owner too, but its user is there to be told."""
    metadata = workload["metadata"]
    is_owned = any(owner.get("kind") == "CronJob" for owner in metadata.get("ownerReferences") or ())
    return (
        is_owned and (metadata.get("annotations") or {}).get("cronjob.kubernetes.io/instantiate") != "manual"
    )


def _images_and_placement(spec: Manifest) -> tuple[object, ...] | None:
    pod = gpu_pod(spec)
    if pod is None:
        return None
    selection = pod.node_selector, pod.affinity, spec.get("nodeName")
    return set(pod.images), pod.gpus, selection, set(pod.tolerations)
