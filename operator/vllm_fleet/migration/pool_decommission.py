"""Says when an old pool can go."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from vllm_fleet.api.findings import Verdict
from vllm_fleet.api.migration import CUDAMigration
from vllm_fleet.api.migration_status import Course, Member, OldPool, PoolState, State
from vllm_fleet.migration.cordons import closed_pools, pools_returned_to
from vllm_fleet.migration.reservations import Reservations
from vllm_fleet.migration.scheduling import reason_to_stay
from vllm_fleet.migration.snapshot import ClusterSnapshot, named
from vllm_fleet.util.text import some

_MOST_POOLS = 100


def old_pools(
    migration: CUDAMigration,
    members: Sequence[Member],
    course: Course,
    snapshot: ClusterSnapshot,
    done: Collection[tuple[str, PoolState]],
    others: Sequence[CUDAMigration] = (),
) -> list[OldPool]:
    """`done` holds the node writes that have been carried out, as the pool and the state that asked."""
    before = {pool.name: pool.state for pool in migration.status.old_pools}
    names = _vacated(migration, members, snapshot) | {name for name, was in before.items() if was in _TOUCHED}
    present = {node_class.pool.name for node_class in snapshot.fleet.classes}
    consumers, closed = _consumers(members, snapshot), closed_pools(snapshot.fleet)
    unfinished = ((m.status.deployments, m.status.course) for m in others if not m.status.finished_at)
    returns = _returns([(members, course), *unfinished], snapshot)
    for name, returning in returns.items():
        consumers[name] |= returning
    names |= closed & returns.keys() & {pool for member in members for pool in member.before.pools}
    left = {pool for member in members if member.state is State.MOVED for pool in member.before.pools}
    cordons = migration.spec.retire_old_pools == "Cordon" and course is Course.FORWARD and bool(left)

    def state_of(name: str) -> PoolState:
        was = before.get(name)
        may_cordon = cordons and (name in left or was is PoolState.CORDONED)
        if name not in present:
            return PoolState.GONE
        if name in returns and (name in closed or was is PoolState.CORDONED):
            return PoolState.REOPENING
        if was in (PoolState.CORDONING, PoolState.CORDONED) and not may_cordon:
            return PoolState.REOPENING
        if was is PoolState.REOPENING and (name, was) not in done:
            return was
        if was is PoolState.CORDONED or (was is PoolState.CORDONING and (name, was) in done):
            return PoolState.CORDONED  # Once: whoever uncordons it has their reasons.
        if consumers[name]:
            return PoolState.REOPENING if was is PoolState.CORDONING else PoolState.IN_USE
        return PoolState.CORDONING if may_cordon else PoolState.FREE

    states = {name: state_of(name) for name in sorted(names)[:_MOST_POOLS]}
    return [
        OldPool(name=n, state=state, message=_message(state, consumers[n])) for n, state in states.items()
    ]


_TOUCHED = (PoolState.CORDONING, PoolState.CORDONED, PoolState.REOPENING)


def _vacated(migration: CUDAMigration, members: Sequence[Member], snapshot: ClusterSnapshot) -> set[str]:
    """Not a pool that runs the new image too, and that the scheduler has merely passed over."""
    wanted = {pool for member in members if not member.state.is_skipped for pool in member.after.pools}
    names = {pool for member in members for pool in member.before.pools} - wanted
    unnamed, reservations = names - {move.source for move in migration.spec.pools}, Reservations(snapshot)
    for member in members:
        view = snapshot.deployments.get(member.key)
        if member.state is not State.MOVED or unnamed.isdisjoint(member.before.pools):
            continue
        moved = reservations.recorded(view, member.after.revision or "") if view else None
        if moved is None:  # Nothing tells any more, so what was said stands.
            names -= unnamed.intersection(member.before.pools) - {p.name for p in migration.status.old_pools}
        else:
            names -= unnamed & {g.node_class.pool.name for g in moved.groups if g.verdict is Verdict.NATIVE}
    return names


def _message(state: PoolState, consumers: Collection[str]) -> str:
    if state is PoolState.GONE:
        return "It has no nodes."
    if consumers:
        return f"Still used by {some(sorted(consumers))}."
    if state is PoolState.REOPENING:
        return "The nodes that this migration cordoned are being uncordoned."
    return "No GPU pod is left on it, so it can go."


def _returns(
    migrations: Sequence[tuple[Sequence[Member], Course]], snapshot: ClusterSnapshot
) -> dict[str, set[str]]:
    """By pool, who is going back there: by itself, or in any migration's undo."""
    returns: dict[str, set[str]] = defaultdict(set)
    for view in snapshot.deployments.values():
        for pool in pools_returned_to(view.deployment):
            returns[pool].add(named(view.key))
    for members, course in migrations:
        for member in members:
            mover = snapshot.deployments.get(member.key)
            is_due = course is Course.UNDO and member.state is State.MOVED
            if mover and (
                member.state is State.RETURNING or (is_due and not reason_to_stay(member, mover.deployment))
            ):
                for pool in member.before.pools:
                    returns[pool].add(named(member.key))
    return returns


def _consumers(members: Sequence[Member], snapshot: ClusterSnapshot) -> dict[str, set[str]]:
    """Who has a pod there, or will want one: to scale up, or to roll back."""
    consumers: dict[str, set[str]] = defaultdict(set)
    for pod in snapshot.pods:
        if pod.devices and not pod.ended and (node := snapshot.fleet.class_of(pod.node)):
            owner = (pod.namespace, pod.deployment) if pod.deployment else None
            consumers[node.pool.name].add(named(owner) if owner else f"the pod {pod.namespace}/{pod.name}")
    for view in snapshot.deployments.values():
        for pool in (*view.serving.placement.pools, *view.deployment.spec.placement.pools):
            consumers[pool].add(named(view.key))
    for member in members:
        mover = snapshot.deployments.get(member.key)
        keeps_previous = mover.deployment.status.previous if mover else member.key in snapshot.unreadable
        if member.state.is_under_way or (member.state is State.MOVED and keeps_previous):
            for pool in member.before.pools:
                consumers[pool].add(named(member.key))
    return consumers
