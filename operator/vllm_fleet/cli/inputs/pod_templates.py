"""Finds the pods in an object of any kind, by their shape."""

from collections.abc import Iterator, Mapping

from vllm_fleet.api.base import Manifest
from vllm_fleet.gating.workloads import pod_template_of
from vllm_fleet.manifests.merge import merge

RUNTIME_KINDS = ("ClusterServingRuntime", "ServingRuntime")
_RUNTIME_CONTAINER = "kserve-container"


def pod_templates(manifest: Manifest, runtimes: Mapping[str, Manifest]) -> list[tuple[str | None, Manifest]]:
    """Each with its path, which is None for Kubernetes' own kinds. `runtimes` are KServe's, by name."""
    if (template := pod_template_of(manifest)) and "containers" in template["spec"]:
        return [(None, template)]
    found = _walk(manifest.get("spec"), "spec", manifest, set())
    return [(path, _in_runtime(template, runtimes)) for path, template in found]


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
    elif isinstance(resources := value.get("resources"), dict) and resources.keys() & {"limits", "requests"}:
        # A container on its own, such as KServe's `model`, with the pod's fields beside it.
        yield path, {"spec": parent | {"containers": [value], "initContainers": []}}
    for key, child in value.items():
        if not (is_pod and key in ("containers", "initContainers")):
            yield from _walk(child, f"{path}.{key}", value, seen)


def _in_runtime(template: Manifest, runtimes: Mapping[str, Manifest]) -> Manifest:
    """KServe lays a model over the container of the runtime that it names."""
    match template["spec"]:
        case {"containers": [{"runtime": str(name)} as model]} if name in runtimes:
            pod = template["spec"] | {"containers": [model | {"name": _RUNTIME_CONTAINER}]}
            return {"spec": merge(runtimes[name], pod)}
    return template
