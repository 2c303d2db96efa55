"""The Secrets that the kubelet would pull a pod's images with."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from vllm_fleet.clients.kube.resources import SECRETS, SERVICE_ACCOUNTS, Object

if TYPE_CHECKING:
    from vllm_fleet.clients.kube.client import Kube


async def pull_secrets(
    kube: "Kube", namespace: str, names: Sequence[str], service_account: str | None
) -> dict[str, Object | None]:
    """By name; None for one that does not exist. The service account's count only if the pod names none."""
    if not names:
        account = await kube.get(SERVICE_ACCOUNTS, service_account or "default", namespace) or {}
        names = [entry.get("name") for entry in account.get("imagePullSecrets") or ()]
    return {name: await kube.get(SECRETS, name, namespace) for name in names if name}
