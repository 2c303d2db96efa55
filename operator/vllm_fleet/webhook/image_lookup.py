"""Reads an image as its pod would pull it. The operator and the gate do so alike."""

from collections.abc import Sequence

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.pull_secrets import pull_secrets
from vllm_fleet.clients.registry.client import ResolvedImage
from vllm_fleet.clients.registry.credentials import Keychain
from vllm_fleet.compat.images.image import telling_env
from vllm_fleet.manifests.revision import ImagePin


async def keychain_of(kube: Kube, namespace: str, names: Sequence[str], account: str | None) -> Keychain:
    secrets = await pull_secrets(kube, namespace, names, account)
    return Keychain.from_secrets(filter(None, secrets.values()))


def pin_of(image: ResolvedImage) -> ImagePin:
    return ImagePin(digest=image.digest, env=telling_env(image.configs))


def unreadable_secrets(cause: str) -> Finding:
    return Finding(
        code=Code.PULL_SECRET_UNREADABLE,
        message=f"The image's pull Secrets cannot be read: {cause}.",
        fix="Check their names, and that the operator may get Secrets and ServiceAccounts.",
    )
