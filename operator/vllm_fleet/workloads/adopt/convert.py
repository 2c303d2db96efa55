"""The VLLMDeployment that starts vLLM as a given Deployment does."""

import re
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.deployment import Spec
from vllm_fleet.api.findings import Refusal
from vllm_fleet.api.names import API_VERSION
from vllm_fleet.api.pod import Gpus
from vllm_fleet.api.validation import describe
from vllm_fleet.cluster.devices import devices_requested
from vllm_fleet.compat.images.reference import ImageReference
from vllm_fleet.compat.nodes.node import is_gpu
from vllm_fleet.manifests.guards import check_inputs
from vllm_fleet.manifests.metadata import controller_reference
from vllm_fleet.manifests.pod import literal_env
from vllm_fleet.manifests.pod_shape import PodTemplateShape
from vllm_fleet.manifests.rust_front_end import RUST_SWITCH
from vllm_fleet.workloads.adopt.command import start_of
from vllm_fleet.workloads.adopt.engine import engine_fields
from vllm_fleet.workloads.adopt.notes import NotAdoptable, Notes
from vllm_fleet.workloads.adopt.pod import PodConversion, without_defaults
from vllm_fleet.workloads.adopt.related_objects import RelatedObjects, users_own, would_open
from vllm_fleet.workloads.adopt.secrets import Secrets
from vllm_fleet.workloads.adopt.services import OldPod
from vllm_fleet.workloads.adopt.variables import ConfigMaps, Variables

_MANAGED_BY = "app.kubernetes.io/managed-by"
_ROLLOUT_FIELDS = ("strategy", "minReadySeconds", "progressDeadlineSeconds", "revisionHistoryLimit", "paused")


@dataclass(frozen=True)
class Adoption:
    manifest: Manifest
    notes: Notes


def convert(deployment: Manifest, related: Sequence[Manifest] = ()) -> Adoption:
    """`related` are the other objects of its namespace. Raises NotAdoptable."""
    try:
        return _convert(_without_nulls(deployment), _without_nulls(list(related)))
    except ValidationError as error:
        raise NotAdoptable(describe(error)) from error
    except Refusal as refusal:
        raise NotAdoptable(f"the operator would refuse the result: {str(refusal).rstrip('.')}") from refusal
    except KeyError as error:
        raise NotAdoptable(f"it, or an object beside it, lacks the field {error}") from error
    except (AttributeError, TypeError) as error:
        raise NotAdoptable("it, or an object beside it, has a field of the wrong type") from error


def _convert(deployment: Manifest, objects: list[Manifest]) -> Adoption:
    notes, template = Notes(), deployment["spec"]["template"]
    PodTemplateShape.model_validate({"metadata": {}} | template)
    metadata = _metadata(deployment, notes)
    related = RelatedObjects(deployment, objects, metadata["name"], notes)
    secrets = Secrets(metadata["name"], notes)

    pod = deepcopy(template["spec"])
    container, gpus = _gpu_container(pod)
    old_container = deepcopy(container)
    pod["containers"].remove(container)
    for each in (container, *pod["containers"], *pod.get("initContainers", ())):
        each["env"] = secrets.out_of(each)
    variables = Variables(container, _config_maps(objects))
    start = start_of(container, variables, notes)
    engine = engine_fields(start.arguments, gpus.count, variables, secrets, notes)
    scripted = secrets.out_of(container | {"env": start.env})
    container["env"] = list({each["name"]: each for each in (*container["env"], *scripted)}.values())
    container["env"] = secrets.out_of_doubt(container, start.arguments)
    for each in (*pod["containers"], *pod.get("initContainers", ())):
        each["env"] = secrets.out_of_doubt(each)
    container |= {"workingDir": start.directory} if start.directory else {}
    if variables.copied:
        notes.changes.append(f"{', '.join(sorted(variables.copied))}: copied from a ConfigMap, not followed.")

    replicas = deployment["spec"].get("replicas", 1)
    spec = {"image": container["image"], "replicas": replicas, **engine.sections}
    spec["gpus"] = gpus.model_dump(by_alias=True, exclude_defaults=True)
    pod = PodConversion(pod, container, spec, notes).run(engine.port)
    related.keep_apart(pod)
    if engine.is_closed and literal_env({"env": spec.get("env")}).get(RUST_SWITCH) == "1":
        raise would_open("the Rust front end cannot close its port")
    old_pod = OldPod(template["spec"], old_container["name"], engine.port, engine.is_closed)
    service = related.service(old_pod, pod)
    annotations = users_own(template.get("metadata", {}).get("annotations", {}))
    pod_metadata = without_defaults({"labels": related.pod_labels(), "annotations": annotations})
    spec |= {
        "engine": without_defaults(spec["engine"]),
        "traffic": without_defaults({"service": service}),
        "disruption": related.disruption(replicas),
        "podTemplate": without_defaults({"metadata": pod_metadata, "spec": pod}),
    }
    related.warn_of_the_rest(template["spec"])

    spec = secrets.redact(without_defaults(spec), "spec")
    if "\ufffd" in str(spec):
        notes.warnings.append("Some characters were not UTF-8, and are replaced. Save the file as UTF-8.")
    check_inputs(metadata["name"], Spec.model_validate(spec))
    _note_differences(deployment, old_container, notes)
    return Adoption(
        {"apiVersion": API_VERSION, "kind": "VLLMDeployment", "metadata": metadata, "spec": spec}, notes
    )


def _metadata(deployment: Manifest, notes: Notes) -> Manifest:
    old = deployment["metadata"]
    name = re.sub("^(?=[0-9])", "vllm-", old["name"].replace(".", "-"))[:63].rstrip("-")
    if name != old["name"]:
        notes.changes.append(f"The name becomes {name}, since it must suit a Service.")
    if annotations := users_own(old.get("annotations", {})):
        notes.changes.append(f"The Deployment's own annotations are left out: {', '.join(annotations)}.")
    labels = users_own(old.get("labels", {}))
    labels.pop("app.kubernetes.io/instance", None)  # Argo CD would prune an object that bears it.
    return without_defaults({"name": name, "namespace": old.get("namespace"), "labels": labels})


def _gpu_container(pod: Manifest) -> tuple[Manifest, Gpus]:
    found = [
        (container, Gpus(count=count, resource_name=resource))
        for container in pod["containers"]
        for resource, count in devices_requested(container).items()
        if is_gpu(resource)
    ]
    if not found and pod.get("resourceClaims"):
        raise NotAdoptable("it claims devices through DRA, which is unsupported")
    if not found:
        raise NotAdoptable("no container asks for an NVIDIA GPU, and a VLLMDeployment's pods do")
    if len(found) > 1:
        raise NotAdoptable("it asks for GPUs more than once, and a VLLMDeployment gives them to vLLM alone")
    return found[0]


def _config_maps(objects: Sequence[Manifest]) -> ConfigMaps:
    maps = (found for found in objects if found.get("kind") == "ConfigMap")
    return ConfigMaps({found["metadata"]["name"]: found.get("data", {}) for found in maps})


def _note_differences(deployment: Manifest, container: Manifest, notes: Notes) -> None:
    if owner := controller_reference(deployment["metadata"]):
        notes.warnings.append(
            f"The {owner['kind']} {owner['name']} controls the Deployment. Retire that too."
        )
    if deployment["metadata"].get("labels", {}).get(_MANAGED_BY, "").lower() == "helm":
        notes.warnings.append(
            "The Deployment is Helm's. An upgrade resets the selector of the release's Service, and an"
            " uninstall deletes it, with the release's Secrets and claims. Take them out of it first."
        )
    if any("secretRef" in source for source in container.get("envFrom", ())):
        notes.changes.append("If envFrom sets VLLM_API_KEY, a rollout's checks need engine.apiKeySecretRef.")
    if deployment["spec"].get("replicas", 0) == 0:
        notes.warnings.append("The Deployment states no replicas, or 0. Set as many as the traffic needs.")
    if not ImageReference.parse(container["image"]).digest:
        notes.changes.append(
            "The operator resolves the image's tag once. It may have moved since old pods began."
        )
    if fields := [field for field in _ROLLOUT_FIELDS if field in deployment["spec"]]:
        notes.changes.append(f"The defaults of spec.rollout replace {', '.join(fields)}.")


def _without_nulls(value: Any) -> Any:
    """A chart leaves a bare `env:` behind, and the API server drops it."""
    if isinstance(value, list):
        return [_without_nulls(item) for item in value if item is not None]
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return value
