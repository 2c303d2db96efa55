"""Who is on the way back to which pool. No cordon of a migration's may keep them out."""

from collections.abc import Iterable

from vllm_fleet.api.codes import Code
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.migration import CUDAMigration
from vllm_fleet.api.status import Outcome
from vllm_fleet.compat.nodes.fleet import Fleet


def closed_pools(fleet: Fleet) -> set[str]:
    """Those with a node that a migration has cordoned."""
    unavailable = ((each, nodes) for each, nodes in fleet.classes.items() if each.unavailable)
    return {each.pool.name for each, nodes in unavailable if any(n.is_retired for n in nodes.values())}


def former_pools(deployment: VLLMDeployment, wanted: str | None) -> set[str]:
    """Those that it has served from and asks for again: by name, or by the revision that ran there."""
    promoted = (entry for entry in deployment.status.history if entry.outcome == Outcome.PROMOTED)
    named = deployment.spec.placement.pools
    return {pool for entry in promoted for pool in entry.pools if pool in named or entry.revision == wanted}


def may_uncordon(migration: CUDAMigration) -> bool:
    return all(finding.code != Code.CORDON_REFUSED for finding in migration.status.findings)


def reopening_pool(
    deployment: VLLMDeployment, wanted: str, fleet: Fleet, migrations: Iterable[CUDAMigration]
) -> str | None:
    """One that a migration is about to uncordon for it."""
    tended = {pool.name for each in migrations if may_uncordon(each) for pool in each.status.old_pools}
    awaited = tended and tended & former_pools(deployment, wanted)
    return min(awaited & closed_pools(fleet), default=None) if awaited else None
