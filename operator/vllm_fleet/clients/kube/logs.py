"""A pod's log and Events."""

from collections.abc import AsyncGenerator

from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.resources import EVENTS, PODS, Object


def read_log(
    kube: Kube, namespace: str, pod: str, container: str, *, previous: bool, lines: int, size: int
) -> AsyncGenerator[bytes]:
    """The last `lines` in chunks, cut off after `size` bytes."""
    query = {"container": container, "previous": str(previous).lower()}
    limits = {"tailLines": lines, "limitBytes": size}
    return kube.transport.download(PODS.path(pod, namespace, "log"), {**query, **limits})


async def read_events(kube: Kube, namespace: str, uid: str) -> list[Object]:
    return await kube.list(EVENTS, namespace, fields=f"involvedObject.uid={uid}")
