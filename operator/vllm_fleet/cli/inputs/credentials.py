"""The logins to read an image with."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from vllm_fleet.api.base import Manifest
from vllm_fleet.cli import terminal
from vllm_fleet.cli.inputs.workloads import ManifestWorkload
from vllm_fleet.clients.kube.errors import Forbidden
from vllm_fleet.clients.kube.pull_secrets import pull_secrets
from vllm_fleet.clients.registry.credentials import Keychain
from vllm_fleet.clients.registry.errors import InvalidPullSecret

if TYPE_CHECKING:
    from vllm_fleet.clients.kube.client import Kube


async def keychain_for(workload: ManifestWorkload | None, kube: "Kube | None") -> Keychain:
    """The pull Secrets that the workload's pods would get, or else the user's own logins."""
    if workload and kube and (secrets := await _pull_secrets(workload, kube)):
        return Keychain.from_secrets(secrets)
    try:
        return Keychain.from_docker_config(
            Path(os.environ.get("DOCKER_CONFIG") or "~/.docker", "config.json")
        )
    except InvalidPullSecret as error:
        terminal.note(f"{error}; going on without its logins")
        return Keychain()


async def _pull_secrets(workload: ManifestWorkload, kube: "Kube") -> list[Manifest]:
    namespace = workload.namespace or kube.namespace
    names = [reference.get("name") for reference in workload.pod.get("imagePullSecrets") or ()]
    try:
        secrets = await pull_secrets(kube, namespace, names, workload.pod.get("serviceAccountName"))
    except Forbidden:
        terminal.note(f"you may not read the pull Secrets of {namespace}; using Docker's logins instead")
        return []
    for name in (name for name, secret in secrets.items() if secret is None):
        terminal.note(f"the pull Secret {namespace}/{name} does not exist")
    return list(filter(None, secrets.values()))
