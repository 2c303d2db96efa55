"""Finds the pods in an object of any kind, by their shape, and as KServe would make them."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from vllm_fleet.api.base import Manifest, section
from vllm_fleet.compat.images.reference import ImageReference, InvalidReference
from vllm_fleet.manifests.merge import merge
from vllm_fleet.workloads.gpu_pod import pod_template_of

_BUILT_IN = {
    "": ("Pod", "PodTemplate", "ReplicationController"),
    "apps": ("DaemonSet", "Deployment", "ReplicaSet", "StatefulSet"),
    "batch": ("CronJob", "Job"),
}

RUNTIME_KINDS = ("ClusterServingRuntime", "ServingRuntime")

_KSERVE_CONTAINER = "kserve-container"
_SERVER_TYPE = "serving.kserve.io/server-type"
# By the name of KServe's own runtime: the servers whose GPU build has a tag that ends in -gpu.
_WITH_GPU_TAG = {
    "kserve-huggingfaceserver": "huggingfaceserver",
    "kserve-tensorflow-serving": "tensorflow-serving",
    "kserve-torchserve": "torchserve",
}


def pod_templates(manifest: Manifest, runtimes: Mapping[str, Manifest]) -> list[tuple[str | None, Manifest]]:
    """Each with its path, which is None for Kubernetes' own kinds. `runtimes` are KServe's, by name."""
    _check_spelling(manifest)
    if (template := pod_template_of(manifest)) and "containers" in template["spec"]:
        return [(None, template)]
    found = _walk(manifest.get("spec"), "spec", manifest, set())
    return [(path, _in_kserve_runtime(template, runtimes)) for path, template in found]


def _check_spelling(manifest: Manifest) -> None:
    """The API server would refuse it, so it is no custom kind."""
    kind, group = str(manifest["kind"]), str(manifest.get("apiVersion")).rpartition("/")[0]
    for known in _BUILT_IN.get(group, ()):
        if kind != known and kind.lower() == known.lower():
            raise ValueError(f"the kind is spelt {known}")


def _walk(value: object, path: str, parent: Manifest, seen: set[int]) -> Iterator[tuple[str, Manifest]]:
    if not isinstance(value, dict | list) or id(value) in seen:  # YAML's aliases can form a loop.
        return
    seen.add(id(value))
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _walk(item, f"{path}[{index}]", parent, seen)
        return
    is_pod = isinstance(value.get("containers"), list)
    if is_pod:
        yield path, {"metadata": parent.get("metadata"), "spec": value}
    elif _is_container(value):
        # A container on its own, such as KServe's `model`, with the pod's fields beside it.
        yield path, {"spec": parent | {"containers": [value], "initContainers": []}}
    for key, child in value.items():
        if not (is_pod and key in ("containers", "initContainers")):
            yield from _walk(child, f"{path}.{key}", value, seen)


def _is_container(value: Manifest) -> bool:
    resources = value.get("resources")
    has_resources = isinstance(resources, dict) and bool(resources.keys() & {"limits", "requests"})
    return has_resources or isinstance(value.get("runtime"), str)  # A runtime may be what asks for the GPU.


def _in_kserve_runtime(template: Manifest, runtimes: Mapping[str, Manifest]) -> Manifest:
    """Lays a model over the container of the runtime that it names. Any other template stays as it is."""
    match template["spec"]:
        case {"containers": [{"runtime": str(name)} as model]} if name in runtimes:
            own = template["spec"] | {"containers": [model | {"name": _KSERVE_CONTAINER}]}
            pod = merge(runtimes[name]["spec"], own)
            pod["containers"] = [_retagged(each, name, runtimes[name]) for each in pod["containers"]]
            return {"spec": pod}
    return template


def _retagged(container: Manifest, name: str, runtime: Manifest) -> Manifest:
    server = section(runtime, "metadata", "annotations").get(_SERVER_TYPE, _WITH_GPU_TAG.get(name))
    has_gpu_tag = server in _WITH_GPU_TAG.values()
    match container:
        case {"name": found, "image": str(text)} if found == _KSERVE_CONTAINER and "@" not in text:
            with suppress(InvalidReference):
                image = ImageReference.parse(text)
                if version := container.get("runtimeVersion"):
                    return container | {"image": str(replace(image, tag=str(version)))}
                if has_gpu_tag and image.tag and not image.tag.endswith("-gpu"):
                    return container | {"image": f"{text}-gpu"}
    return container
