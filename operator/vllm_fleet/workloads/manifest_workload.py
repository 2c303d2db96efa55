"""What `check -f` judges: VLLMDeployments, and other kinds whose pods ask for GPUs."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from pydantic import ValidationError

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.deployment import Spec
from vllm_fleet.api.validation import describe
from vllm_fleet.compat.images.reference import ImageReference
from vllm_fleet.compat.models.settings import NO_SETTINGS, Settings
from vllm_fleet.compat.models.source import ModelRequest
from vllm_fleet.manifests.launch import launch_of
from vllm_fleet.manifests.pod import pod_template, vllm_container
from vllm_fleet.manifests.pod_shape import PodTemplateShape
from vllm_fleet.manifests.revision import Revision
from vllm_fleet.workloads.gpu_pod import GpuPod, gpu_containers

_PLACEMENT_FIELDS = ("nodeSelector", "affinity", "imagePullSecrets", "serviceAccountName")


@dataclass(frozen=True)
class ManifestWorkload:
    kind: str
    name: str
    namespace: str | None
    images: tuple[ImageReference, ...]
    """Those of the containers that ask for GPUs."""
    pod: Manifest
    """Its pods' spec."""
    spec: Spec | None = None
    """Set for a VLLMDeployment."""
    gpu_pod: GpuPod | None = None
    """Set for other kinds."""
    pod_metadata: Manifest = field(default_factory=dict)
    path: str | None = None
    """Where a custom resource holds this pod."""
    launch: ModelRequest | None = None

    @classmethod
    def of_deployment(cls, name: str, namespace: str | None, spec: Spec) -> Self:
        revision = Revision(spec)
        template = pod_template(name, revision)
        launch = launch_of(vllm_container(template))
        return cls(
            "VLLMDeployment", name, namespace, (revision.reference,), template["spec"], spec, launch=launch
        )

    def settings_with(self, image: ImageReference) -> list[Settings]:
        """Those of each container that runs the image."""
        if self.spec:
            return [self.launch.settings if self.launch else NO_SETTINGS]
        containers = self.gpu_pod.containers if self.gpu_pod else ()
        return [each.settings for each in containers if ImageReference.parse(each.image) == image]


def vllm_launch(pod: Manifest) -> ModelRequest | None:
    """How the pod starts vLLM, if that is its only use of GPUs and is plain to see."""
    users = gpu_containers(pod)
    with suppress(AttributeError, KeyError, TypeError):
        if len(users) == 1 and users[0] in pod["containers"]:
            return launch_of(users[0])
    return None


def check_placement_fields(pod: Manifest) -> None:
    """Raises ValueError if they have the wrong shape."""
    fields = {name: pod[name] for name in _PLACEMENT_FIELDS if pod.get(name)}
    try:
        PodTemplateShape.model_validate({"metadata": {}, "spec": {"containers": [], **fields}})
    except ValidationError as error:
        raise ValueError(f"its pods' {describe(error)}") from error
