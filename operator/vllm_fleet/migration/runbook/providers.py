"""What creates a pool at each provider. It is only printed: nothing here calls a cloud."""

import re
from collections.abc import Callable
from dataclasses import replace

from vllm_fleet.compat.nodes.fleet import Fleet
from vllm_fleet.migration.runbook.cloud_commands import aks, eks, gke, scaleway
from vllm_fleet.migration.runbook.karpenter import karpenter
from vllm_fleet.migration.runbook.new_pool import PoolRequest
from vllm_fleet.migration.runbook.pool_request import PoolOrder, Recipe


def recipe(request: PoolRequest, fleet: Fleet, provider: str | None = None) -> Recipe | None:
    """None for a pool that has only to grow, or if the old pool's labels name no provider."""
    order = PoolOrder.of(request, fleet)
    provider = provider or next((name for name, (keys, _) in _PROVIDERS.items() if order.label(*keys)), None)
    if provider is None or request.exists:
        return None
    if provider.lower() not in _PROVIDERS:
        raise ValueError(f"{provider!r} is not one of {', '.join(PROVIDERS)}")
    found = _PROVIDERS[provider.lower()][1](order)
    notes = list(found.notes)
    if blanks := dict.fromkeys(re.findall(r'(?:"\$\{|<)([A-Z_]+)(?::\?\}"|>)', found.text)):
        notes.insert(0, f"{'Set' if found.language == 'sh' else 'Fill in'} {', '.join(blanks)} first.")
    if order.is_outgrown:
        notes.append(f"The old machines are too small: choose one with {request.gpus_per_node} GPUs.")
    if found.pool != request.name and not order.own_pool_label:
        notes.append(f"{request.name} is no valid name there: write {found.pool} under spec.pools.")
    notes.append("Add the old pool's disks, network, spot or reserved capacity, and labels of your own.")
    return replace(found, notes=tuple(notes))


# Karpenter comes first: its nodes may carry their cloud's pool label too.
_PROVIDERS: dict[str, tuple[tuple[str, ...], Callable[[PoolOrder], Recipe]]] = {
    "karpenter": (("karpenter.sh/nodepool",), karpenter),
    "gke": (("cloud.google.com/gke-nodepool",), gke),
    "eks": (("eks.amazonaws.com/nodegroup",), eks),
    "aks": (("kubernetes.azure.com/agentpool", "agentpool"), aks),
    "scaleway": (("k8s.scaleway.com/pool-name",), scaleway),
}
PROVIDERS = tuple(_PROVIDERS)
