"""Refuses inputs that would get round the verdict or the drain, or that we cannot build a pod from."""

from collections.abc import Iterator
from itertools import chain
from pathlib import PurePosixPath

from pydantic import ValidationError

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Refusal
from vllm_fleet.api.names import CONTAINER, GROUP, RESTARTED_AT_ANNOTATION
from vllm_fleet.api.pod import PodInputs
from vllm_fleet.api.validation import describe
from vllm_fleet.compat.images.reference import ImageReference, InvalidReference
from vllm_fleet.compat.models.arguments import check_arguments
from vllm_fleet.manifests.drain import DRAIN_PATH, POD_VOLUME, RUN_VOLUME
from vllm_fleet.manifests.merge import merge
from vllm_fleet.manifests.metadata import fingerprint
from vllm_fleet.manifests.pod import default_template, vllm_container
from vllm_fleet.manifests.pod_shape import PodTemplateShape
from vllm_fleet.manifests.revision import ImagePin, Revision


def check_inputs(deployment: str, inputs: PodInputs) -> None:
    """Run on new revisions only, so that a stricter release never stops one that already serves."""
    try:
        ImageReference.parse(inputs.image)
    except InvalidReference as error:
        raise Refusal(Code.INVALID_IMAGE, f"spec.image: {error}.", "Write it as REPOSITORY:TAG.") from error
    check_arguments(inputs)
    _check_resources(inputs)
    _check_env(inputs)
    # Pinned to a digest that no podTemplate can quote: one that repeated the tag would undo the real pin.
    pin = ImagePin(digest=f"sha256:{fingerprint(inputs.pod_template, 64)}")
    ours = default_template(deployment, Revision(inputs, pin=pin))
    merged = merge(ours, inputs.pod_template)
    try:
        PodTemplateShape.model_validate(merged)
    except ValidationError as error:
        raise Refusal(
            Code.INVALID_POD_TEMPLATE, f"spec.podTemplate.{describe(error)}.", "Correct it."
        ) from error
    for problem, fix in chain(_forbidden_changes(ours, merged, inputs), _drain_conflicts(merged)):
        raise Refusal(Code.INVALID_POD_TEMPLATE, f"spec.podTemplate {problem}", fix)


def _check_resources(inputs: PodInputs) -> None:
    if names := _gpus_in(inputs.resources.manifest(), inputs):
        message = f"spec.resources asks for {', '.join(sorted(names))}."
        raise Refusal(Code.INVALID_RESOURCES, message, "Ask for GPUs in spec.gpus.")


def _check_env(inputs: PodInputs) -> None:
    for index, variable in enumerate(inputs.env):
        if not all(isinstance(source, dict) for source in (variable.value_from or {}).values()):
            message = f"spec.env[{index}].valueFrom names a source that is not an object."
            raise Refusal(Code.INVALID_ENV, message, "Write it as on a container.")


def _forbidden_changes(ours: Manifest, merged: Manifest, inputs: PodInputs) -> Iterator[tuple[str, str]]:
    pod, before, after = merged["spec"], vllm_container(ours), vllm_container(merged)
    if pod.get("nodeName"):
        yield "sets nodeName, which skips the scheduler.", "Use a nodeSelector on kubernetes.io/hostname."
    if pod.get("resourceClaims"):
        yield "has resourceClaims, and GPUs claimed through DRA are unsupported.", "Use spec.gpus."
    for field, instead in (
        ("image", "spec.image"),
        ("command", "spec.engine"),
        ("args", "spec.engine.extraArgs"),
    ):
        if after.get(field) != before[field]:
            yield f"changes the {field} of the {CONTAINER} container.", f"Use {instead}."
    if not all(port in (after.get("ports") or ()) for port in before["ports"]):
        yield f"changes the port of the {CONTAINER} container.", "Use spec.traffic.service.port."
    for container in (*pod["containers"], *pod.get("initContainers", ())):
        allowed = _gpus_in(before["resources"], inputs) if container is after else {}
        if _gpus_in(container.get("resources", {}), inputs) != allowed:
            yield (
                f"changes the GPUs of the container {container['name']}.",
                f"Only the {CONTAINER} container's image is judged, so only it gets GPUs: use spec.gpus.",
            )
    if _our_labels(merged) != _our_labels(ours):
        yield f"changes a {GROUP}/ label.", "Use labels of your own."


def _drain_conflicts(merged: Manifest) -> Iterator[tuple[str, str]]:
    container = vllm_container(merged)
    if "preStop" in container.get("lifecycle", {}):
        yield f"gives the {CONTAINER} container a preStop hook, which the drain needs.", "Use spec.drain."
    for key in merged["metadata"].get("annotations", {}):
        if key.startswith(f"{GROUP}/") and key != RESTARTED_AT_ANNOTATION:
            yield f"sets the annotation {key}.", "Use annotations of your own."
    for volume in merged["spec"].get("volumes", ()):
        if volume.get("name") in (POD_VOLUME, RUN_VOLUME):
            yield f"has a volume named {volume['name']}, which the drain needs.", "Rename it."
    for mount in container.get("volumeMounts", ()):
        if PurePosixPath("/", mount.get("mountPath", "").lstrip("/")).is_relative_to(DRAIN_PATH):
            yield f"mounts a volume in {DRAIN_PATH}, which the drain needs.", "Mount it elsewhere."


def _gpus_in(resources: Manifest, inputs: PodInputs) -> dict[str, list[str]]:
    gpus: dict[str, list[str]] = {}
    for side in ("requests", "limits"):
        for name, quantity in resources.get(side, {}).items():
            if name.startswith("nvidia.com/") or name == inputs.gpus.resource_name:
                gpus.setdefault(name, []).append(str(quantity))
    return gpus


def _our_labels(template: Manifest) -> dict[str, str]:
    labels = template["metadata"].get("labels", {})
    return {key: value for key, value in labels.items() if key.startswith(f"{GROUP}/")}
