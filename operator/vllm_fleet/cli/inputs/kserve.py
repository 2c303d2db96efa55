"""The pod that KServe makes of a model and its runtime."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from vllm_fleet.api.base import Manifest
from vllm_fleet.compat.images.reference import ImageReference, InvalidReference
from vllm_fleet.manifests.merge import merge

RUNTIME_KINDS = ("ClusterServingRuntime", "ServingRuntime")

_CONTAINER = "kserve-container"
_SERVER_TYPE = "serving.kserve.io/server-type"
# By the name of KServe's own runtime: the servers whose GPU build has a tag that ends in -gpu.
_WITH_GPU_TAG = {
    "kserve-huggingfaceserver": "huggingfaceserver",
    "kserve-tensorflow-serving": "tensorflow-serving",
    "kserve-torchserve": "torchserve",
}


def in_runtime(template: Manifest, runtimes: Mapping[str, Manifest]) -> Manifest:
    """Lays a model over the container of the runtime that it names. Any other template stays as it is."""
    match template["spec"]:
        case {"containers": [{"runtime": str(name)} as model]} if name in runtimes:
            own = template["spec"] | {"containers": [model | {"name": _CONTAINER}]}
            pod = merge(runtimes[name]["spec"], own)
            pod["containers"] = [_retagged(each, name, runtimes[name]) for each in pod["containers"]]
            return {"spec": pod}
    return template


def _retagged(container: Manifest, name: str, runtime: Manifest) -> Manifest:
    match runtime:
        case {"metadata": {"annotations": dict(annotations)}} if _SERVER_TYPE in annotations:
            has_gpu_tag = annotations[_SERVER_TYPE] in _WITH_GPU_TAG.values()
        case _:
            has_gpu_tag = name in _WITH_GPU_TAG
    match container:
        case {"name": found, "image": str(text)} if found == _CONTAINER and "@" not in text:
            with suppress(InvalidReference):
                image = ImageReference.parse(text)
                if version := container.get("runtimeVersion"):
                    return container | {"image": str(replace(image, tag=str(version)))}
                if has_gpu_tag and image.tag and not image.tag.endswith("-gpu"):
                    return container | {"image": f"{text}-gpu"}
    return container
