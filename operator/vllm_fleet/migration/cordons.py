"""Who is on the way back to which pool. No cordon of a migration's may keep them out."""

from collections.abc import Collection, Iterable

from vllm_fleet.api.codes import Code
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.migration import CUDAMigration
from vllm_fleet.api.status import Outcome, Phase
from vllm_fleet.cluster.pod_failures import UNSCHEDULABLE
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


def pools_returned_to(deployment: VLLMDeployment) -> set[str]:
    """By a rollout, or a stable revision with no node: after a rollback, a restore or a scale from zero."""
    status = deployment.status
    is_rolled_back = status.rollout is not None and status.rollout.failure is not None
    returning = [status.target] if status.target and status.phase is not Phase.ROLLED_BACK else []
    is_waiting = is_rolled_back or status.reason in (Code.NO_ELIGIBLE_NODE, UNSCHEDULABLE)
    if status.stable and not status.stable.pools and is_waiting and deployment.spec.replicas:
        returning.append(status.stable)
    return {pool for each in returning for pool in former_pools(deployment, each.revision)}


def may_uncordon(migration: CUDAMigration) -> bool:
    return all(finding.code != Code.CORDON_REFUSED for finding in migration.status.findings)


def abandoned_pools(fleet: Fleet, migrations: Iterable[CUDAMigration]) -> set[str]:
    """Those that a deleted migration left cordoned, and that no other has among its old pools."""
    return closed_pools(fleet) - _old_pools(migrations)


def reopening_pool(
    deployment: VLLMDeployment,
    wanted: str,
    fleet: Fleet,
    migrations: Collection[CUDAMigration],
    *,
    may_open_abandoned: bool,
) -> str | None:
    """One that is about to be uncordoned for it."""
    awaited = former_pools(deployment, wanted) & closed_pools(fleet)
    tended = _old_pools(filter(may_uncordon, migrations))
    abandoned = awaited - _old_pools(migrations) if may_open_abandoned else set()
    return min(awaited & tended | abandoned, default=None)


def _old_pools(migrations: Iterable[CUDAMigration]) -> set[str]:
    return {pool.name for each in migrations for pool in each.status.old_pools}
