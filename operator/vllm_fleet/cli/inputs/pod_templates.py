"""Finds the pods in an object of any kind, by their shape."""

from collections.abc import Iterator, Mapping

from vllm_fleet.api.base import Manifest
from vllm_fleet.cli.inputs.kserve import in_runtime
from vllm_fleet.workloads.gpu_pod import pod_template_of

_BUILT_IN = {
    "": ("Pod", "PodTemplate", "ReplicationController"),
    "apps": ("DaemonSet", "Deployment", "ReplicaSet", "StatefulSet"),
    "batch": ("CronJob", "Job"),
}


def pod_templates(manifest: Manifest, runtimes: Mapping[str, Manifest]) -> list[tuple[str | None, Manifest]]:
    """Each with its path, which is None for Kubernetes' own kinds. `runtimes` are KServe's, by name."""
    _check_spelling(manifest)
    if (template := pod_template_of(manifest)) and "containers" in template["spec"]:
        return [(None, template)]
    found = _walk(manifest.get("spec"), "spec", manifest, set())
    return [(path, in_runtime(template, runtimes)) for path, template in found]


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
