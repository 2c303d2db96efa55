"""Which images to read from their registries, and with whose credentials."""

from collections.abc import Iterable
from typing import NamedTuple, Self

from vllm_fleet.api.base import Manifest
from vllm_fleet.workloads.gpu_pod import GpuPod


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
