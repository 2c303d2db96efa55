"""Which writes the gate must not stand in the way of."""

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.pod import PodInputs
from vllm_fleet.workloads.admission.scope import asks_for_exemption
from vllm_fleet.workloads.gpu_pod import gpu_pod, pod_template_of

_DECIDING_FIELDS = (*(field.alias or name for name, field in PodInputs.model_fields.items()), "compatibility")


def keeps_images_and_placement(old: Manifest, new: Manifest) -> bool:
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


def is_scheduled(workload: Manifest) -> bool:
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
