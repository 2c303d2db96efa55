"""The fleet's state as metrics. Each scrape derives them anew, so a deleted object leaves no series."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from vllm_fleet.api.codes import Code
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.migration import CUDAMigration
from vllm_fleet.api.migration_status import State
from vllm_fleet.api.status import Phase, Status
from vllm_fleet.cluster.records import Key, Unreadable
from vllm_fleet.compat.nodes.fleet import Fleet
from vllm_fleet.compat.versions import Fact
from vllm_fleet.rollout.changes import pin_expiry

Labels = TypeVar("Labels", bound=tuple[str, ...])

# Any other cause is the diagnosis of a crash.
ROLLBACK_CAUSES = (
    Code.POD_CRASHED,
    Code.VERIFICATION_FAILED,
    Code.SHADOW_FAILED,
    Code.ANALYSIS_FAILED,
    Code.PROGRESS_DEADLINE_EXCEEDED,
    Code.ABORTED,
    Code.UNDONE,
)
_DEPLOYMENT = ("namespace", "deployment")
_UNKNOWN = "unknown"


def gauge(name: str, text: str, labels: Sequence[str], values: Mapping[Labels, float]) -> Metric:
    family = GaugeMetricFamily(name, text, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family


def fleet_metrics(
    fleet: Fleet,
    deployments: Mapping[Key, VLLMDeployment | Unreadable],
    migrations: Iterable[CUDAMigration],
    now: float,
) -> Iterator[Metric]:
    statuses = {key: each.status for key, each in deployments.items()}
    yield from _pools(fleet, statuses.values())
    yield from _deployments(statuses)
    yield from _specs({k: each for k, each in deployments.items() if isinstance(each, VLLMDeployment)}, now)
    yield from _rollouts(statuses)
    yield _rollbacks(statuses)
    yield from _migrations(list(migrations))


def _pools(fleet: Fleet, statuses: Iterable[Status]) -> Iterator[Metric]:
    nodes: Counter[tuple[str, ...]] = Counter()
    gpus: Counter[tuple[str, ...]] = Counter()
    for kind, members in fleet.classes.items():
        key = (kind.pool.name, _version(kind.facts.driver), _version(kind.facts.cuda))
        nodes[key] += len(members)
        gpus[key] += len(members) * kind.gpus
    labels = ("pool", "driver", "cuda")
    yield gauge("vllmfleet_pool_nodes", "GPU nodes, by driver and the newest CUDA it runs.", labels, nodes)
    yield gauge("vllmfleet_pool_gpus", "Allocatable GPUs, MIG slices and shares included.", labels, gpus)
    yield gauge(
        "vllmfleet_pool_verdicts",
        "Deployments, by the verdict on their spec's image in the pool.",
        ("pool", "verdict"),
        Counter((pool.name, pool.verdict) for status in statuses for pool in status.pools),
    )


def _version(fact: Fact | None) -> str:
    return str(fact.value) if fact else _UNKNOWN


def _deployments(statuses: Mapping[Key, Status]) -> Iterator[Metric]:
    yield gauge(
        "vllmfleet_deployment_phase",
        "1 for the deployment's phase, with the code of its cause.",
        (*_DEPLOYMENT, "phase", "reason"),
        {(*key, status.phase, status.reason): 1 for key, status in statuses.items() if status.phase},
    )
    yield gauge(
        "vllmfleet_deployment_serving",
        "1 for the CUDA version of the stable revision, with the weakest verdict that its pods accept.",
        (*_DEPLOYMENT, "cuda", "verdict"),
        {(*key, s.stable.cuda or _UNKNOWN, s.stable.mode): 1 for key, s in statuses.items() if s.stable},
    )
    yield gauge(
        "vllmfleet_deployment_ready_replicas",
        "Ready pods that take traffic.",
        _DEPLOYMENT,
        {key: status.ready_replicas for key, status in statuses.items()},
    )


def _specs(deployments: Mapping[Key, VLLMDeployment], now: float) -> Iterator[Metric]:
    yield gauge(
        "vllmfleet_deployment_desired_replicas",
        "The pods that the spec asks for.",
        _DEPLOYMENT,
        {key: each.spec.replicas for key, each in deployments.items()},
    )
    yield gauge(
        "vllmfleet_pin_expired",
        "For each pinned deployment, 1 after the pin's last day.",
        _DEPLOYMENT,
        {k: now >= pin_expiry(each.spec.pin).timestamp() for k, each in deployments.items() if each.spec.pin},
    )


def _rollouts(statuses: Mapping[Key, Status]) -> Iterator[Metric]:
    under_way = {k: s.rollout for k, s in statuses.items() if s.rollout and not s.rollout.finished_at}
    yield gauge(
        "vllmfleet_rollout_phase",
        "1 for the phase of a rollout that is under way.",
        (*_DEPLOYMENT, "phase"),
        {(*key, _rollout_phase(statuses[key])): 1 for key in under_way},
    )
    yield gauge(
        "vllmfleet_rollout_weight_ratio",
        "The share of traffic that is meant to reach the new revision, while a rollout is under way.",
        _DEPLOYMENT,
        {key: rollout.weight / 100 for key, rollout in under_way.items()},
    )


def _rollout_phase(status: Status) -> str:
    assert status.rollout
    if status.phase in (Phase.PAUSED, Phase.BLOCKED):
        return status.phase
    if status.stable is None:
        return "Installing"
    if not status.rollout.warmed_up:
        return Code.WARMING_UP
    return "Stepping" if status.rollout.step < status.rollout.steps else "Promoting"


def _rollbacks(statuses: Mapping[Key, Status]) -> Metric:
    family = CounterMetricFamily(
        "vllmfleet_rollbacks_total",
        "Rollbacks, by cause. The count is kept in status, so it outlives the operator.",
        labels=(*_DEPLOYMENT, "cause"),
    )
    for key, status in statuses.items():
        # increase() overlooks a series that is born at 1, so the zeros start with the first change.
        if status.rollbacks or len(status.history) > 1 or (status.stable and status.target):
            counts: dict[str, int] = dict.fromkeys(ROLLBACK_CAUSES, 0)
            for code, count in (status.rollbacks or {}).items():
                counts[code if code in counts else Code.POD_CRASHED] += count
            for cause, count in counts.items():
                family.add_metric((*key, cause), count)
    return family


def _migrations(migrations: Sequence[CUDAMigration]) -> Iterator[Metric]:
    statuses = {each.metadata.name: each.status for each in migrations}
    yield gauge(
        "vllmfleet_migration_phase",
        "1 for the CUDAMigration's phase.",
        ("migration", "phase"),
        {(name, status.phase): 1 for name, status in statuses.items() if status.phase},
    )
    members = Counter((name, each.state) for name, status in statuses.items() for each in status.deployments)
    yield gauge(
        "vllmfleet_migration_deployments",
        "The deployments of a CUDAMigration, by state.",
        ("migration", "state"),
        {(name, state): members[name, state] for name in statuses for state in State},
    )
