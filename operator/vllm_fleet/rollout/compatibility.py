"""The verdict on a revision, as status tells it."""

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.status import PoolStatus
from vllm_fleet.compat.nodes.fleet import Fleet
from vllm_fleet.compat.placement import by_pool
from vllm_fleet.manifests.resolved_revision import ResolvedRevision
from vllm_fleet.rollout.input import RevisionState

MAX_POOLS = 50
_POOLS_IN_A_MESSAGE = 8


def pool_statuses(resolved: ResolvedRevision) -> list[PoolStatus]:
    return by_pool(resolved.groups, resolved.requirements.pools)[:MAX_POOLS]


def pools_in_use(revision: RevisionState, fleet: Fleet) -> list[str]:
    classes = (fleet.class_of(pod.node) for pod in revision.pods)
    return sorted({node_class.pool.name for node_class in classes if node_class})[:MAX_POOLS]


def no_eligible_node(resolved: ResolvedRevision) -> Finding | None:
    if resolved.has_eligible_node:
        return None
    image, pools = resolved.revision.inputs.image, pool_statuses(resolved)
    if not pools:
        return Finding(
            code=Code.NO_ELIGIBLE_NODE,
            message=f"No node can run {image}: the cluster has no GPU nodes.",
            fix="Add one, with NVIDIA's device plugin and GPU Feature Discovery.",
        )
    causes = [f"{pool.name}: {pool.reasons[0].code}" for pool in pools[:_POOLS_IN_A_MESSAGE]]
    if len(pools) > _POOLS_IN_A_MESSAGE:
        causes.append("more in status.pools")
    closest = min(pools, key=lambda pool: _distance(pool, resolved))
    return Finding(
        code=Code.NO_ELIGIBLE_NODE,
        message=f"No node can run {image} ({'; '.join(causes)})."
        f" In {closest.name}: {closest.reasons[0].message}",
        fix=closest.reasons[0].fix,
    )


def _distance(pool: PoolStatus, resolved: ResolvedRevision) -> tuple[bool, int, int]:
    wanted = resolved.requirements.pools
    return bool(wanted) and pool.name not in wanted, pool.verdict.rank, len(pool.reasons)
