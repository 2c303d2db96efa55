"""The nodes that a migration lacks. Old pods are taken to stay until all the new ones serve."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from vllm_fleet.compat.nodes.fleet import Fleet
from vllm_fleet.migration.plan import Item
from vllm_fleet.migration.runbook.machines import Machine, gpus_of_type, typical_machine
from vllm_fleet.migration.runbook.pool_moves import driver_floor
from vllm_fleet.migration.runbook.shortfall import UnplacedReplica, unplaced
from vllm_fleet.migration.snapshot import ClusterSnapshot


@dataclass(frozen=True)
class PoolRequest:
    old_pool: str
    name: str
    product: str | None
    driver_floor: int | None
    resource: str
    gpus_per_node: int
    """Of `resource`, so slices or shares where GPUs are divided."""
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
        model = self.product or "GPU"
        quota = f"{self.cards} more {model}" if self.cards else f"the cards of those nodes ({model})"
        total = f", {self.cards_at_peak} in all with the cluster's others" if self.cards_at_peak else ""
        return (
            f"{action}{driver}: the new pods lack {self.peak_gpus} while the old ones still run."
            f" Quota at the peak: {quota}{total}."
        )


def pool_requests(items: Sequence[Item], snapshot: ClusterSnapshot) -> list[PoolRequest]:
    """One for each pool to create or to grow, for the NeedsPool and NeedsGPUs among all of a plan's items."""
    fleet, by_pool = snapshot.fleet, unplaced(items, snapshot)
    requests = [_request(name, replicas, fleet) for name, replicas in sorted(by_pool.items())]
    return [replace(request, cards_at_peak=_gpus_at_peak(request, requests, fleet)) for request in requests]


def _request(name: str, replicas: Sequence[UnplacedReplica], fleet: Fleet) -> PoolRequest:
    old_pool = Counter(replica.old_pool for replica in replicas).most_common(1)[0][0]
    own = typical_machine(name, fleet)
    is_up = own is not None and own.node_class.allocatable(replicas[0].resource)
    machine = own if is_up else typical_machine(old_pool, fleet) or own
    branches = [driver_floor(replica.target) for replica in replicas]
    by_resource: dict[str, list[int]] = defaultdict(list)
    for replica in replicas:
        by_resource[replica.resource].append(replica.count)

    def sized(resource: str, counts: list[int]) -> PoolRequest:
        size = machine.size_for(resource, max(counts)) if machine else max(counts)
        nodes, gpus = _nodes_for(counts, size), _physical_gpus(machine, resource, size)
        return PoolRequest(
            old_pool=old_pool,
            name=name,
            product=machine.product if machine else None,
            driver_floor=max(filter(None, branches), default=None),
            resource=resource,
            gpus_per_node=size,
            peak_gpus=sum(counts),
            nodes=nodes,
            exists=own is not None or name in fleet.forecasts,
            cards=gpus and gpus * nodes,
        )

    # A node under MIG's mixed strategy offers all its resources at once, so the scarcest decides.
    return max((sized(*entry) for entry in by_resource.items()), key=lambda request: request.nodes)


def _physical_gpus(machine: Machine | None, resource: str, size: int) -> int | None:
    if machine and machine.node_class.allocatable(resource) == size:
        return machine.physical_gpus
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


def _gpus_at_peak(request: PoolRequest, requests: Sequence[PoolRequest], fleet: Fleet) -> int | None:
    if request.product is None:
        return None
    added = [other.cards for other in requests if other.product == request.product]
    counts = [*gpus_of_type(request.product, fleet), *added]
    return None if None in counts else sum(filter(None, counts))
