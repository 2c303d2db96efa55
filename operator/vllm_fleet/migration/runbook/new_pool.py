"""The nodes that a migration lacks. Old pods are taken to stay until all the new ones serve."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import cycle, islice

from vllm_fleet.api.findings import Finding, Severity, Verdict
from vllm_fleet.api.migration_status import State
from vllm_fleet.compat.fleet import Fleet
from vllm_fleet.compat.tables import first_branch_for
from vllm_fleet.compat.usage import is_gpu
from vllm_fleet.manifests.blueprint import Blueprint
from vllm_fleet.migration.estate import Estate
from vllm_fleet.migration.plan import Item
from vllm_fleet.migration.runbook.machines import Machine, cards_of_type, typical_machine

_LONGEST_AKS_NAME, _LONGEST_GKE_NAME = 12, 39


@dataclass(frozen=True)
class PoolRequest:
    old_pool: str
    name: str
    product: str | None
    driver_floor: int | None
    resource: str
    gpus_per_node: int
    """Of `resource`, so slices or shares where cards are divided."""
    peak_gpus: int
    """Of `resource`: what the new pods take beyond the room that there is."""
    nodes: int
    """To add."""
    exists: bool = False
    """The pool is there and suits, and has only to grow."""
    cards: int | None = None
    """The physical GPUs in those nodes, which is what a quota counts. None if no label tells."""
    cards_at_peak: int | None = None
    """Of this type in the whole cluster: those there now, and those of every request."""

    @property
    def summary(self) -> str:
        nodes = f"{self.nodes} node{'s' * (self.nodes != 1)} of {self.gpus_per_node} {self.resource}"
        action = f"Add {nodes} to {self.name}" if self.exists else f"Create {self.name} with {nodes}"
        driver = f", on driver {self.driver_floor} or newer" if self.driver_floor else ""
        card = self.product or "GPU"
        quota = f"{self.cards} more {card}" if self.cards else f"the cards of those nodes ({card})"
        total = f", {self.cards_at_peak} in all with the cluster's others" if self.cards_at_peak else ""
        return (
            f"{action}{driver}: the new pods lack {self.peak_gpus} while the old ones still run."
            f" Quota at the peak: {quota}{total}."
        )


@dataclass(frozen=True)
class _Replica:
    old_pool: str
    heir: str
    """The pool that takes the old one's place in the spec."""
    resource: str
    count: int
    target: Blueprint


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


def pool_requests(items: Sequence[Item], estate: Estate) -> list[PoolRequest]:
    """One for each pool to create or to grow, for the NeedsPool and NeedsGPUs among all of a plan's items."""
    fleet, held = estate.fleet, Counter(estate.usage.held)
    held.subtract(estate.usage.releasing)
    for item in items:
        if item.member.state is State.READY:
            for replica in _replicas(item, fleet):
                _seat(replica, held)
    waiting = [item for item in items if item.member.state in (State.NEEDS_POOL, State.NEEDS_GPUS)]
    unseated: dict[str, list[_Replica]] = defaultdict(list)
    for replica in sorted((r for item in waiting for r in _replicas(item, fleet)), key=lambda r: -r.count):
        if not _seat(replica, held):
            unseated[_destination(replica, fleet)].append(replica)
    requests = [_request(name, replicas, fleet) for name, replicas in sorted(unseated.items())]
    return [replace(request, cards_at_peak=_cards_at_peak(request, requests, fleet)) for request in requests]


def _replicas(item: Item, fleet: Fleet) -> Iterator[_Replica]:
    """Those not yet on a node, spread over the old pools as the old pods are."""
    spec, target = item.assessment.spec, item.assessment.target
    if spec is None or target is None:
        return
    pods = [pod for pod in item.subject.pods if pod.node and not pod.ended and not pod.terminating]
    started = sum(pod.revision == target.revision.hash for pod in pods)
    old = (fleet.class_of(pod.node) for pod in pods if pod.revision == item.member.before.revision)
    pools = sorted(each.pool.name for each in old if each) or item.member.before.pools
    pools = pools or item.subject.serving.placement.pools or [""]
    before, after = item.subject.serving.placement.pools or item.subject.pools, spec.placement.pools
    heirs = dict(zip(before, after, strict=True)) if len(before) == len(after) else {}
    for pool in islice(cycle(pools), max(spec.replicas - started, 0)):
        yield _Replica(pool, heirs.get(pool, pool), spec.gpus.resource_name, spec.gpus.count, target)


def _seat(replica: _Replica, held: Counter[tuple[str, str]]) -> bool:
    for group in replica.target.groups:
        room = group.node_class.allocatable(replica.resource) - replica.count
        for node in group.nodes if group.eligible else ():
            if held[node, replica.resource] <= room:
                held[node, replica.resource] += replica.count
                return True
    return False


def _destination(replica: _Replica, fleet: Fleet) -> str:
    target, old = replica.target, replica.old_pool
    awaited = [name for name in target.demand.pools if _is_awaited(name, replica, fleet)]
    suitable = sorted(
        group.node_class.pool.name
        for group in target.groups
        if group.eligible or (group.verdict is Verdict.NATIVE and _is_only_away(group.reasons))
    )
    if choices := [*awaited, *suitable]:
        return replica.heir if replica.heir in choices else choices[0]
    floor = _driver_floor(target)
    proposed = new_pool_name(old or "gpu", floor)
    return new_pool_name(proposed, floor) if _will_never_do(proposed, replica, fleet) else proposed


def _is_awaited(pool: str, replica: _Replica, fleet: Fleet) -> bool:
    """It has no node yet, or none whose GPUs have come up."""
    classes = [each for each in fleet.classes if each.pool.name == pool]
    is_up = any(count and is_gpu(name) for each in classes for name, count in each.devices)
    is_left = pool == replica.old_pool and not classes
    return not (is_up or is_left or _will_never_do(pool, replica, fleet))


def _will_never_do(pool: str, replica: _Replica, fleet: Fleet) -> bool:
    """A node that has only just joined tells neither its driver nor its GPUs."""
    machine = typical_machine(pool, fleet)
    if machine is None:
        return False
    driver, offered = machine.node_class.facts.driver, machine.node_class.allocatable(replica.resource)
    is_old = driver is not None and driver.value.major < (_driver_floor(replica.target) or 0)
    return is_old or 0 < offered < replica.count


def _is_only_away(reasons: Sequence[Finding]) -> bool:
    return {each.code for each in reasons if each.severity is Severity.ERROR} == {"NodeUnavailable"}


def _driver_floor(target: Blueprint) -> int | None:
    cuda = target.demand.image.main.cuda
    return first_branch_for(cuda.value.release) if cuda else None


def _request(name: str, replicas: Sequence[_Replica], fleet: Fleet) -> PoolRequest:
    old_pool = Counter(replica.old_pool for replica in replicas).most_common(1)[0][0]
    own = typical_machine(name, fleet)
    is_up = own is not None and own.node_class.allocatable(replicas[0].resource)
    machine = own if is_up else typical_machine(old_pool, fleet) or own
    floors = [_driver_floor(replica.target) for replica in replicas]
    by_resource: dict[str, list[int]] = defaultdict(list)
    for replica in replicas:
        by_resource[replica.resource].append(replica.count)

    def sized(resource: str, counts: list[int]) -> PoolRequest:
        size = machine.size_for(resource, max(counts)) if machine else max(counts)
        nodes, cards = _nodes_for(counts, size), _cards(machine, resource, size)
        return PoolRequest(
            old_pool=old_pool,
            name=name,
            product=machine.product if machine else None,
            driver_floor=max(filter(None, floors), default=None),
            resource=resource,
            gpus_per_node=size,
            peak_gpus=sum(counts),
            nodes=nodes,
            exists=own is not None or name in fleet.forecasts,
            cards=cards and cards * nodes,
        )

    # A node under MIG's mixed strategy offers all its resources at once, so the scarcest decides.
    return max((sized(*entry) for entry in by_resource.items()), key=lambda request: request.nodes)


def _cards(machine: Machine | None, resource: str, size: int) -> int | None:
    if machine and machine.node_class.allocatable(resource) == size:
        return machine.cards
    return size if resource == "nvidia.com/gpu" and not (machine and machine.is_divided) else None


def _nodes_for(counts: Sequence[int], size: int) -> int:
    """First fit, largest first: a pod does not span nodes."""
    free: list[int] = []
    for count in sorted(counts, reverse=True):
        index = next((index for index, room in enumerate(free) if room >= count), len(free))
        if index == len(free):
            free.append(size)
        free[index] -= count
    return len(free)


def _cards_at_peak(request: PoolRequest, requests: Sequence[PoolRequest], fleet: Fleet) -> int | None:
    if request.product is None:
        return None
    added = [other.cards for other in requests if other.product == request.product]
    counts = [*cards_of_type(request.product, fleet), *added]
    return None if None in counts else sum(filter(None, counts))
