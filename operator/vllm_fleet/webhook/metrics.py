"""The webhook's metrics. No label takes its value from a request."""

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0)


class WebhookMetrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.decisions = Counter(
            "vllmfleet_gate_decisions_total",
            "Reviews answered, by the object's kind, the mode in its namespace, and the outcome.",
            ["kind", "mode", "outcome"],
            registry=self.registry,
        )
        self.duration = Histogram(
            "vllmfleet_gate_review_duration_seconds",
            "From a review's arrival to its answer.",
            ["webhook"],
            buckets=_SECONDS,
            registry=self.registry,
        )
        self.internal_errors = Counter(
            "vllmfleet_gate_internal_errors_total",
            "Reviews that a fault of the gate's own left unjudged.",
            registry=self.registry,
        )
        self.refusals = Counter(
            "vllmfleet_gate_refused_requests_total",
            "Requests that got an HTTP error, and so fell to the failure policy.",
            ["reason"],
            registry=self.registry,
        )
        self.lookups = Counter(
            "vllmfleet_gate_image_lookups_total",
            "Registry lookups, by their result: Found, or the code of the failure.",
            ["result"],
            registry=self.registry,
        )
