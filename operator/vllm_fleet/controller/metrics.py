"""What the operator exports on its health port."""

from collections.abc import Mapping

from prometheus_client import CollectorRegistry, Gauge

from vllm_fleet.gating.audit import Risk


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self._workloads = Gauge(
            "vllmfleet_audit_workloads",
            "GPU workloads that have pods, by whether one is or could be on a node that cannot run it.",
            ["risk"],
            registry=self.registry,
        )

    def audited(self, counts: Mapping[Risk, int]) -> None:
        """There is no sample before the first audit, since a zero would read as good news."""
        for risk in Risk:
            self._workloads.labels(risk.value).set(counts.get(risk, 0))
