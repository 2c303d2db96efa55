"""Which pool takes the place of each whose driver is too old."""

from collections.abc import Iterator, Sequence

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Verdict
from vllm_fleet.compat.placement import NodeGroupResult
from vllm_fleet.manifests.resolved_revision import ResolvedRevision
from vllm_fleet.migration.plan import Item
from vllm_fleet.migration.runbook.hardware import is_beyond_drivers
from vllm_fleet.migration.runbook.pool_names import usable_name
from vllm_fleet.migration.runbook.shortfall import driver_floor


def pool_moves(items: Sequence[Item]) -> dict[str, str]:
    """For the pools that placements name. It never proposes another kind of GPU."""
    moves: dict[str, str] = {}
    for item in items:
        target = item.assessment.target
        if target and not item.member.state.is_skipped:
            for old in _outgrown(target):
                if new := moves.get(old) or _twin(old, target) or _to_create(old, target):
                    moves[old] = new
    return dict(sorted(moves.items()))


def _outgrown(target: ResolvedRevision) -> Iterator[str]:
    for pool in target.demand.pools:
        groups = _of_pool(pool, target)
        if groups and all(_needs_driver(group) and not is_beyond_drivers(group) for group in groups):
            yield pool


def _needs_driver(group: NodeGroupResult) -> bool:
    codes = (Code.DRIVER_TOO_OLD, Code.MINOR_VERSION_COMPATIBILITY, Code.REQUIREMENT_NOT_MET)
    is_refused = not group.eligible and group.verdict is not Verdict.NATIVE
    return is_refused and any(reason.code in codes for reason in group.reasons)


def _twin(old: str, target: ResolvedRevision) -> str | None:
    """An existing pool of the same machines, on which the image is Native and its pods are let in."""
    theirs = _of_pool(old, target)
    kinds, taints = set(map(_kind, theirs)), {t for group in theirs for t in group.node_class.taints}
    gpus, room = target.demand.gpus, {}
    for name in sorted({group.node_class.pool.name for group in target.groups}):
        groups = _of_pool(name, target)
        usable = [
            group
            for group in groups
            if group.verdict is Verdict.NATIVE
            and (
                not group.nodes or not gpus or group.node_class.allocatable(gpus.resource_name) >= gpus.count
            )
            and all(
                taint in taints or any(map(taint.is_tolerated_by, target.demand.tolerations))
                for taint in group.node_class.taints
            )
        ]
        if usable and all(_kind(group)[0] and _kind(group) in kinds for group in groups):
            room[name] = sum(len(group.nodes) for group in usable)
    return max(room, key=lambda name: (name in target.demand.pools, room[name]), default=None)


def _to_create(old: str, target: ResolvedRevision) -> str | None:
    def is_unfit(name: str) -> bool:
        """It is no twin, and has been up long enough to show that."""
        return any(
            group.node_class.facts.driver and group.node_class.gpus for group in _of_pool(name, target)
        )

    branch = driver_floor(target)
    return usable_name(old, branch, is_unfit) if branch and not target.has_eligible_node else None


def _of_pool(name: str, target: ResolvedRevision) -> list[NodeGroupResult]:
    return [group for group in target.groups if group.node_class.pool.name == name]


def _kind(group: NodeGroupResult) -> tuple[str | None, int]:
    """Memory counts in tens of GiB, since drivers report it a little differently."""
    facts = group.node_class.facts
    return facts.gpu_model or facts.product, round((facts.memory_mib or 0) / 10_240)
