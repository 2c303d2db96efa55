"""Which pods the gate concerns itself with, and how strictly."""

from collections.abc import Iterable

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.gate import EXEMPT_ANNOTATION, Gate, Mode
from vllm_fleet.api.names import DEPLOYMENT_LABEL, GROUP, NAMESPACE_NAME, REVISION_LABEL
from vllm_fleet.workloads.gpu_pod import pod_template_of

_MIRROR_ANNOTATION = "kubernetes.io/config.mirror"
_POD_WEBHOOK = f"pods.{GROUP}"
# These must reach every node, a broken one most of all.
_VALIDATORS = ("nvidia-cuda-validator", "nvidia-device-plugin-validator", "nvidia-operator-validator")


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
