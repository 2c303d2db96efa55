"""Which of a migration's new pods find no room, and in which pool each belongs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding, Severity, Verdict
from vllm_fleet.api.migration_status import State
from vllm_fleet.cluster.capacity import Capacity
from vllm_fleet.compat.nodes.fleet import Fleet
from vllm_fleet.manifests.resolved_revision import ResolvedRevision
from vllm_fleet.migration.plan import Item
from vllm_fleet.migration.runbook.machines import typical_machine
from vllm_fleet.migration.runbook.pool_moves import driver_floor, usable_name
from vllm_fleet.migration.snapshot import ClusterSnapshot


@dataclass(frozen=True)
class UnplacedReplica:
    old_pool: str
    replacement_pool: str
    """The pool that takes the old one's place in the spec."""
    resource: str
    count: int
    target: ResolvedRevision


def unplaced(items: Sequence[Item], snapshot: ClusterSnapshot) -> dict[str, list[UnplacedReplica]]:
    """By pool. Those that are Ready are placed first."""
    fleet, capacity = snapshot.fleet, Capacity(snapshot.fleet, snapshot.usage)
    for item in items:
        if item.member.state is State.READY:
            for replica in _replicas(item, fleet):
                _reserve(replica.target, capacity)
    waiting = [item for item in items if item.member.state in (State.NEEDS_POOL, State.NEEDS_GPUS)]
    by_pool: dict[str, list[UnplacedReplica]] = defaultdict(list)
    for replica in sorted((r for item in waiting for r in _replicas(item, fleet)), key=lambda r: -r.count):
        if not _reserve(replica.target, capacity):
            by_pool[_destination(replica, fleet)].append(replica)
    return by_pool


def _replicas(item: Item, fleet: Fleet) -> Iterator[UnplacedReplica]:
    """Those not yet on a node, spread over the old pools as the old pods are."""
    spec, target = item.assessment.spec, item.assessment.target
    if spec is None or target is None:
        return
    pods = [pod for pod in item.view.pods if pod.node and not pod.ended and not pod.terminating]
    started = sum(pod.revision == target.revision.hash for pod in pods)
    old = (fleet.class_of(pod.node) for pod in pods if pod.revision == item.member.before.revision)
    pools = sorted(each.pool.name for each in old if each) or item.member.before.pools
    pools = pools or item.view.serving.placement.pools or [""]
    before, after = item.view.serving.placement.pools or item.view.pools, spec.placement.pools
    replacements = dict(zip(before, after, strict=True)) if len(before) == len(after) else {}
    for pool in islice(cycle(pools), max(spec.replicas - started, 0)):
        yield UnplacedReplica(
            pool, replacements.get(pool, pool), spec.gpus.resource_name, spec.gpus.count, target
        )


def _reserve(target: ResolvedRevision, capacity: Capacity) -> bool:
    """A pool is sized without counting on an autoscaler, or on warm pods to give way."""
    nodes = {
        node: target.allocatable[node] for group in target.groups if group.eligible for node in group.nodes
    }
    request = replace(capacity.request_for(target), nodes=nodes, preempts_warm_pods=False)
    return capacity.reserve(request, capacity.first_fit(request)) is not None


def _destination(replica: UnplacedReplica, fleet: Fleet) -> str:
    target, old = replica.target, replica.old_pool
    awaited = [name for name in target.requirements.pools if _is_awaited(name, replica, fleet)]
    suitable = sorted(
        group.node_class.pool.name
        for group in target.groups
        if group.eligible or (group.verdict is Verdict.NATIVE and _is_only_away(group.reasons))
    )
    if choices := [*awaited, *suitable]:
        return replica.replacement_pool if replica.replacement_pool in choices else choices[0]
    return usable_name(old or "gpu", driver_floor(target), lambda name: _will_never_do(name, replica, fleet))


def _is_awaited(pool: str, replica: UnplacedReplica, fleet: Fleet) -> bool:
    """It has no node yet, or none whose GPUs have come up."""
    classes = [each for each in fleet.classes if each.pool.name == pool]
    is_up = any(each.gpus for each in classes)
    is_left = pool == replica.old_pool and not classes
    return not (is_up or is_left or _will_never_do(pool, replica, fleet))


def _will_never_do(pool: str, replica: UnplacedReplica, fleet: Fleet) -> bool:
    """A node that has only just joined tells neither its driver nor its GPUs."""
    machine = typical_machine(pool, fleet)
    if machine is None:
        return False
    driver, offered = machine.node_class.facts.driver, machine.node_class.allocatable(replica.resource)
    is_old = driver is not None and driver.value.major < (driver_floor(replica.target) or 0)
    return is_old or 0 < offered < replica.count


def _is_only_away(reasons: Sequence[Finding]) -> bool:
    return {each.code for each in reasons if each.severity is Severity.ERROR} == {Code.NODE_UNAVAILABLE}
