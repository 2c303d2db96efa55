"""What a verdict needs to know of anybody's pod, and with whose credentials its images are read."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

from vllm_fleet.api.base import Manifest, section
from vllm_fleet.cluster.devices import devices_held, devices_requested
from vllm_fleet.compat.affinity.selectors import (
    EVERY_NODE,
    Terms,
    all_of,
    required_terms,
    with_labels,
)
from vllm_fleet.compat.models.settings import NO_SETTINGS, Settings
from vllm_fleet.compat.nodes.node import Taint, is_gpu
from vllm_fleet.manifests.launch import launch_of
from vllm_fleet.manifests.pod import literal_env

_TEMPLATE = ("spec", "template")
_TEMPLATE_PATHS = {
    "Pod": (),
    "CronJob": ("spec", "jobTemplate", *_TEMPLATE),
    **dict.fromkeys(
        ("DaemonSet", "Deployment", "Job", "ReplicaSet", "ReplicationController", "Rollout", "StatefulSet"),
        _TEMPLATE,
    ),
}
# The others change no verdict, and would tell apart replicas that differ only in a rank or an address.
_CUDA_VARIABLES = re.compile(
    "NVIDIA_REQUIRE_.*|NVIDIA_DISABLE_REQUIRE|LD_LIBRARY_PATH|TRITON_PTXAS_PATH"
    "|VLLM_ENABLE_CUDA_COMPATIBILITY|VLLM_ATTENTION_BACKEND"
)
_TOLERATION_FIELDS = ("key", "operator", "value", "effect")


@dataclass(frozen=True)
class GpuContainer:
    image: str
    """As written, which need not be a valid reference."""
    env: tuple[tuple[str, str], ...] = ()
    settings: Settings = NO_SETTINGS
    is_vllm: bool = False


@dataclass(frozen=True)
class GpuPod:
    """Equal for the replicas of one workload."""

    containers: tuple[GpuContainer, ...]
    """Those that get a GPU."""
    gpus: tuple[tuple[str, int], ...]
    node_selector: tuple[tuple[str, str], ...] = ()
    affinity: Terms = EVERY_NODE
    tolerations: tuple[tuple[tuple[str, str], ...], ...] = ()
    pull_secrets: tuple[str, ...] = ()
    service_account: str | None = None

    @property
    def images(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(container.image for container in self.containers))

    @property
    def selection(self) -> Terms:
        return all_of((with_labels(dict(self.node_selector)),), self.affinity)

    def tolerates(self, taint: Taint) -> bool:
        return any(taint.is_tolerated_by(dict(toleration)) for toleration in self.tolerations)


class ImageRequest(NamedTuple):
    """It holds all that decides the credentials, so an answer cached by it never serves another pod's."""

    namespace: str
    images: tuple[str, ...]
    """As written, which need not be valid references."""
    pull_secrets: tuple[str, ...] = ()
    service_account: str | None = None
    """Its pull Secrets count only if the pod names none."""

    @classmethod
    def for_pod(cls, namespace: str, pod: "GpuPod | ImageRequest") -> Self:
        return cls(namespace, pod.images, pod.pull_secrets, None if pod.pull_secrets else pod.service_account)

    @classmethod
    def for_spec(cls, namespace: str, images: Iterable[str], pod_spec: Manifest) -> Self:
        names = tuple(each["name"] for each in pod_spec.get("imagePullSecrets") or () if each.get("name"))
        account = None if names else pod_spec.get("serviceAccountName")
        return cls(namespace, (), names, account).with_images(images)

    def with_images(self, images: Iterable[str]) -> Self:
        return self._replace(images=tuple(dict.fromkeys(images)))


def pod_template_of(manifest: Manifest) -> Manifest | None:
    """The part with a pod's metadata and spec. None for a kind that bears no pods."""
    path = _TEMPLATE_PATHS.get(str(manifest.get("kind")))
    found = {} if path is None else section(manifest, *path)
    return found if isinstance(found.get("spec"), dict) else None


def gpu_containers(spec: Manifest) -> list[Manifest]:
    containers = (*(spec.get("containers") or ()), *(spec.get("initContainers") or ()))
    return [container for container in containers if any(map(is_gpu, devices_requested(container)))]


def gpu_pod(spec: Manifest) -> GpuPod | None:
    """None if no container gets a GPU. Raises ValueError for a spec of the wrong shape."""
    try:
        return _gpu_pod(spec)
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError("its containers, affinity or tolerations are malformed") from error


def _gpu_pod(spec: Manifest) -> GpuPod | None:
    containers = gpu_containers(spec)
    if not containers:
        return None
    return GpuPod(
        containers=tuple(dict.fromkeys(map(_container, containers))),
        gpus=tuple(sorted(item for item in devices_held({"spec": spec}).items() if is_gpu(item[0]))),
        node_selector=tuple(sorted((k, str(v)) for k, v in (spec.get("nodeSelector") or {}).items())),
        affinity=required_terms(spec),
        tolerations=tuple(
            tuple((field, str(toleration[field])) for field in _TOLERATION_FIELDS if toleration.get(field))
            for toleration in spec.get("tolerations") or ()
        ),
        pull_secrets=tuple(str(s["name"]) for s in spec.get("imagePullSecrets") or () if s.get("name")),
        service_account=spec.get("serviceAccountName") or None,
    )


def _container(container: Manifest) -> GpuContainer:
    env = [each for each in container.get("env") or () if _CUDA_VARIABLES.fullmatch(str(each.get("name")))]
    launch = launch_of(container | {"env": env})
    return GpuContainer(
        image=str(container.get("image") or ""),
        env=tuple(sorted(literal_env({"env": env}).items())),
        settings=launch.settings if launch else NO_SETTINGS,
        is_vllm=launch is not None,
    )
