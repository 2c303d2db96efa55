"""Which pool takes the place of each whose driver is too old, and what a new one is called."""

import re
from collections.abc import Callable, Iterator, Sequence
from hashlib import sha256

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Verdict
from vllm_fleet.compat.placement import NodeGroupResult
from vllm_fleet.compat.tables import first_branch_for
from vllm_fleet.manifests.resolved_revision import ResolvedRevision
from vllm_fleet.migration.plan import Item
from vllm_fleet.migration.runbook.hardware import is_beyond_drivers

_LONGEST_AKS_NAME, _LONGEST_GKE_NAME = 12, 39


def pool_moves(items: Sequence[Item]) -> dict[str, str]:
    """For the pools that placements name. It never proposes another kind of GPU."""
    moves: dict[str, str] = {}
    for item in items:
        target = item.assessment.target
        if target and not item.member.state.is_skipped:
            for old in _outgrown(target):
                if new := moves.get(old) or _equivalent_pool(old, target) or _to_create(old, target):
                    moves[old] = new
    return dict(sorted(moves.items()))


def _outgrown(target: ResolvedRevision) -> Iterator[str]:
    for pool in target.requirements.pools:
        groups = _of_pool(pool, target)
        if groups and all(_needs_driver(group) and not is_beyond_drivers(group) for group in groups):
            yield pool


def _needs_driver(group: NodeGroupResult) -> bool:
    codes = (Code.DRIVER_TOO_OLD, Code.MINOR_VERSION_COMPATIBILITY, Code.REQUIREMENT_NOT_MET)
    is_refused = not group.eligible and group.verdict is not Verdict.NATIVE
    return is_refused and any(reason.code in codes for reason in group.reasons)


def _equivalent_pool(old: str, target: ResolvedRevision) -> str | None:
    """An existing pool of the same machines, on which the image is Native and its pods are let in."""
    theirs = _of_pool(old, target)
    kinds, taints = set(map(_kind, theirs)), {t for group in theirs for t in group.node_class.taints}
    gpus, room = target.requirements.gpus, {}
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
                taint in taints or any(map(taint.is_tolerated_by, target.requirements.tolerations))
                for taint in group.node_class.taints
            )
        ]
        if usable and all(_kind(group)[0] and _kind(group) in kinds for group in groups):
            room[name] = sum(len(group.nodes) for group in usable)
    return max(room, key=lambda name: (name in target.requirements.pools, room[name]), default=None)


def _to_create(old: str, target: ResolvedRevision) -> str | None:
    def is_unfit(name: str) -> bool:
        """It is not equivalent, and has been up long enough to show that."""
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


def driver_floor(target: ResolvedRevision) -> int | None:
    cuda = target.requirements.image.main.cuda
    return first_branch_for(cuda.value.release) if cuda else None


def new_pool_name(old_pool: str, branch: int | None) -> str:
    """Valid wherever the old name was: one that AKS could have given stays within AKS's rules."""
    suffix, longest = f"r{branch}" if branch else "new", _LONGEST_AKS_NAME
    if not re.fullmatch(r"[a-z][a-z0-9]{0,11}", old_pool):
        suffix, longest = f"-{suffix}", _LONGEST_GKE_NAME
    stem = re.sub(r"[^a-z0-9]+", "-", old_pool.lower())
    stem = re.sub(r"(?<=.)r[4-9][0-9]{2}$", "", stem).strip("-")
    stem = stem if stem[:1].isalpha() else f"gpu-{stem}".strip("-")
    if len(stem + suffix) > longest or stem + suffix == old_pool:
        # Pools that differ only in their endings must not get the same name.
        stem = stem[: longest - len(suffix) - 3] + sha256(old_pool.encode()).hexdigest()[:3]
    return stem + suffix


def usable_name(old_pool: str, branch: int | None, is_unfit: Callable[[str], bool]) -> str:
    """Passes over the names of pools that exist and will not do."""
    name, tried = new_pool_name(old_pool, branch), {old_pool}
    while is_unfit(name) and name not in tried:
        tried.add(name)
        name = new_pool_name(name, branch)
    return name
