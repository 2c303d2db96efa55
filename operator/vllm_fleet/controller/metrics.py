"""What the operator exports on its health port."""

from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from vllm_fleet.gating.audit import Risk
from vllm_fleet.kube.errors import Conflict

K = TypeVar("K")
R = TypeVar("R")

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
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
        self._workloads = Gauge(
            "vllmfleet_audit_workloads",
            "GPU workloads that have pods, by whether one is or could be on a node that cannot run it.",
            ["risk"],
            registry=self.registry,
        )

    def measured(self, reconcile: Callable[[K], Awaitable[R]]) -> Callable[[K], Awaitable[R]]:
        async def run(key: K) -> R:
            try:
                with self._duration.time():
                    outcome = await reconcile(key)
            except Exception as error:
                self._reconciles.labels("conflict" if isinstance(error, Conflict) else "error").inc()
                raise
            self._reconciles.labels("success").inc()
            return outcome

        return run

    def audited(self, counts: Mapping[Risk, int]) -> None:
        """There is no sample before the first audit, since a zero would read as good news."""
        for risk in Risk:
            self._workloads.labels(risk.value).set(counts.get(risk, 0))
