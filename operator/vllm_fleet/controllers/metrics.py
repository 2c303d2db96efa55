"""What the operator exports on its health port: its own workings here, and the fleet in metrics_fleet."""

import platform
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from importlib.metadata import version
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, Info, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from vllm_fleet.clients.kube.errors import Conflict
from vllm_fleet.clients.kube.informer import Informer
from vllm_fleet.clients.kube.leader_election import Leadership
from vllm_fleet.clients.kube.workqueue import WorkQueue
from vllm_fleet.cluster.records import Key
from vllm_fleet.controllers.cluster_cache import ClusterCache
from vllm_fleet.controllers.metrics_fleet import fleet_metrics, gauge
from vllm_fleet.workloads.audit.risks import Risk

Reconcile = Callable[[Key], Awaitable[float | None]]

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0)


class Metrics:
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self.registry = CollectorRegistry()
        self._clock = clock
        self._risks: dict[Risk, int] = {}
        ProcessCollector(registry=self.registry)
        Info("vllmfleet_build", "The operator's version.", registry=self.registry).info(
            {"version": version("vllm-fleet"), "python": platform.python_version()}
        )
        self._reconciles = Counter(
            "vllmfleet_reconciles_total",
            "Reconciles of VLLMDeployments, by result. A conflict is a stale read, and is retried at once.",
            ["result"],
            registry=self.registry,
        )
        for result in ("success", "conflict", "error"):
            self._reconciles.labels(result)
        self._duration = Histogram(
            "vllmfleet_reconcile_duration_seconds",
            "How long a reconcile took, its writes included.",
            buckets=_SECONDS,
            registry=self.registry,
        )
        self._wait = Histogram(
            "vllmfleet_queue_wait_seconds",
            "How long a deployment was due before its reconcile began.",
            buckets=_SECONDS,
            registry=self.registry,
        )

    def follow(self, cluster: ClusterCache, queue: WorkQueue[Key], leadership: Leadership) -> None:
        def waited(seconds: float) -> None:
            if leadership.is_leader:
                self._wait.observe(seconds)

        def exports_fleet_metrics() -> bool:
            """A standby would double every sum, and a half-filled cache would look like a loss."""
            return leadership.is_leader and all(cache.synced.is_set() for cache in cluster.caches)

        def fleet() -> Iterable[Metric]:
            migrations = cluster.migrations.values()
            return fleet_metrics(cluster.fleet, cluster.deployments, migrations, self._clock())

        queue.on_wait = waited
        self.registry.register(_AtScrapeTime(lambda: _replica(leadership, cluster.caches)))
        self.registry.register(_AtScrapeTime(lambda: self._workload(queue), exports_fleet_metrics))
        self.registry.register(_AtScrapeTime(fleet, exports_fleet_metrics))

    def measured(self, reconcile: Reconcile) -> Reconcile:
        async def run(key: Key) -> float | None:
            try:
                with self._duration.time():
                    delay = await reconcile(key)
            except Exception as error:
                self._reconciles.labels("conflict" if isinstance(error, Conflict) else "error").inc()
                raise
            self._reconciles.labels("success").inc()
            return delay

        return run

    def audited(self, counts: Mapping[Risk, int]) -> None:
        """There is no sample before the first audit, since a zero would read as good news."""
        self._risks = {risk: counts.get(risk, 0) for risk in Risk}

    def _workload(self, queue: WorkQueue[Key]) -> Iterator[Metric]:
        yield gauge(
            "vllmfleet_queue_depth", "Deployments that are due for a reconcile.", [], {(): queue.depth}
        )
        yield gauge(
            "vllmfleet_audit_workloads",
            "GPU workloads that have pods, by whether one is or could be on a node that cannot run it.",
            ["risk"],
            {(risk.value,): count for risk, count in self._risks.items()},
        )


def _replica(leadership: Leadership, caches: Sequence[Informer[Any]]) -> Iterator[Metric]:
    yield gauge("vllmfleet_leader", "1 on the replica that writes.", [], {(): leadership.is_leader})
    synced = {(cache.resource.plural,): cache.synced.is_set() for cache in caches}
    yield gauge("vllmfleet_cache_synced", "1 once the cache has listed its kind.", ["resource"], synced)
    failures = CounterMetricFamily(
        "vllmfleet_cache_failures_total", "Lists and watches that failed.", labels=["resource"]
    )
    for cache in caches:
        failures.add_metric([cache.resource.plural], cache.failures)
    yield failures


class _AtScrapeTime(Collector):
    def __init__(self, read: Callable[[], Iterable[Metric]], when: Callable[[], bool] = lambda: True) -> None:
        self._read = read
        self._when = when

    def describe(self) -> Iterable[Metric]:
        """Lets a scrape that asks for other metrics by name skip these."""
        return self._read()

    def collect(self) -> Iterable[Metric]:
        return self._read() if self._when() else ()
