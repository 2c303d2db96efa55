"""vLLM's Prometheus metrics, under the names that each release gives them."""

from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from e2e.engine.config import Config
from e2e.engine.generation import Generation
from e2e.engine.machine import Version
from e2e.engine.prefix_cache import BLOCK_SIZE

_FIRST_TOKEN_BUCKETS = (
    0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75,
    1, 2.5, 5, 7.5, 10, 20, 40, 80, 160, 640, 2560,
)  # fmt: skip
_TOKEN_BUCKETS = (
    0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, 80,
)  # fmt: skip
_REQUEST_BUCKETS = (
    0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 120, 240, 480, 960, 1920, 7680,
)  # fmt: skip

# The first release that exposes a metric, and the first that no longer does. The others are in all.
_SINCE: dict[str, Version] = {
    "kv_cache_usage_perc": (0, 9, 2),
    "prefix_cache_queries": (0, 9, 2),
    "prefix_cache_hits": (0, 9, 2),
    "inter_token_latency_seconds": (0, 10, 2),
    "request_time_per_output_token_seconds": (0, 11),
    "num_requests_waiting_by_reason": (0, 20),
}
_UNTIL: dict[str, Version] = {"gpu_cache_usage_perc": (0, 11), "time_per_output_token_seconds": (0, 12)}


class Metrics:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._labels = {"engine": "0", "model_name": config.served_names[0]}
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._http = Counter(
            "http_requests", "Requests", ["handler", "method", "status"], registry=self._registry
        )

        self._running = self._gauge("num_requests_running")
        self._waiting = self._gauge("num_requests_waiting")
        self._waiting_by_reason = self._gauges("num_requests_waiting_by_reason", ["capacity", "deferred"])
        self._cache_usage = [self._gauge(name) for name in ("kv_cache_usage_perc", "gpu_cache_usage_perc")]
        self._preemptions = self._counter("num_preemptions")
        self._prompt_tokens = self._counter("prompt_tokens")
        self._generation_tokens = self._counter("generation_tokens")
        self._prefix_queries = self._counter("prefix_cache_queries")
        self._prefix_hits = self._counter("prefix_cache_hits")
        self._drafts = self._counter("spec_decode_num_drafts") if config.flags.speculative_tokens else None
        self._finished = self._finish_counters()

        self._first_token = self._histogram("time_to_first_token_seconds", _FIRST_TOKEN_BUCKETS)
        self._inter_token = [
            self._histogram(name, _TOKEN_BUCKETS)
            for name in ("inter_token_latency_seconds", "time_per_output_token_seconds")
        ]
        self._per_token = self._histogram("request_time_per_output_token_seconds", _TOKEN_BUCKETS)
        self._end_to_end = self._histogram("e2e_request_latency_seconds", _REQUEST_BUCKETS)
        self._phases = {
            phase: self._histogram(f"request_{phase}_time_seconds", _REQUEST_BUCKETS)
            for phase in ("queue", "prefill", "decode", "inference")
        }
        lengths = [step * 10**power for power in range(8) for step in (1, 2, 5)]
        lengths = [length for length in lengths if length <= config.max_model_len]
        self._prompt_length = self._histogram("request_prompt_tokens", lengths)
        self._generation_length = self._histogram("request_generation_tokens", lengths)
        self._max_tokens = self._histogram("request_params_max_tokens", lengths)
        self._describe_cache()

    def render(self, *, running: int, waiting: int, cached_tokens: int) -> bytes:
        self._running.set(running)
        self._waiting.set(waiting)
        self._waiting_by_reason["capacity"].set(waiting)
        for gauge in self._cache_usage:
            gauge.set(min(1, cached_tokens / self._config.kv_tokens))
        return generate_latest(self._registry)

    def answered(self, handler: str, method: str, status: int) -> None:
        self._http.labels(handler, method, f"{status // 100}xx").inc()

    def preempted(self) -> None:
        self._preemptions.inc()

    def first_token(self, seconds: float, prompt_tokens: int) -> None:
        self._first_token.observe(seconds)
        self._prompt_tokens.inc(prompt_tokens)
        self._generation_tokens.inc()

    def looked_up(self, prompt_tokens: int, found: int) -> None:
        if self._config.flags.enable_prefix_caching:
            self._prefix_queries.inc(prompt_tokens)
            self._prefix_hits.inc(found)

    def next_step(self, seconds: float, tokens: int) -> None:
        """Despite their names, these histograms count steps and not tokens."""
        for histogram in self._inter_token:
            histogram.observe(seconds)
        self._generation_tokens.inc(tokens)
        if self._drafts:
            self._drafts.inc()

    def finished(self, generation: Generation, reason: str) -> None:
        self._finished.get(reason, self._finished["abort"]).inc()
        if not generation.generated or generation.scheduled_at is None:
            return
        decode = generation.last_token_at - generation.first_token_at
        self._end_to_end.observe(generation.last_token_at - generation.arrived_at)
        self._phases["queue"].observe(generation.scheduled_at - generation.arrived_at)
        self._phases["prefill"].observe(generation.first_token_at - generation.scheduled_at)
        self._phases["decode"].observe(decode)
        self._phases["inference"].observe(generation.last_token_at - generation.scheduled_at)
        self._per_token.observe(decode / max(1, generation.generated - 1))
        self._prompt_length.observe(len(generation.prompt))
        self._generation_length.observe(generation.generated)
        self._max_tokens.observe(generation.sampling.max_tokens)

    def _registry_for(self, name: str) -> CollectorRegistry | None:
        """A metric that this engine would not expose is still kept, but in no registry."""
        release = self._config.build.release
        exposed = release >= _SINCE.get(name, ()) and not (name in _UNTIL and release >= _UNTIL[name])
        return self._registry if exposed and not self._config.flags.disable_log_stats else None

    def _gauge(self, name: str) -> Gauge:
        family = Gauge(f"vllm:{name}", name, self._labels, registry=self._registry_for(name))
        return family.labels(**self._labels)

    def _gauges(self, name: str, reasons: Sequence[str]) -> dict[str, Gauge]:
        family = Gauge(f"vllm:{name}", name, [*self._labels, "reason"], registry=self._registry_for(name))
        return {reason: family.labels(**self._labels, reason=reason) for reason in reasons}

    def _counter(self, name: str) -> Counter:
        family = Counter(f"vllm:{name}", name, self._labels, registry=self._registry_for(name))
        return family.labels(**self._labels)

    def _histogram(self, name: str, buckets: Sequence[float]) -> Histogram:
        family = Histogram(
            f"vllm:{name}", name, self._labels, buckets=buckets, registry=self._registry_for(name)
        )
        return family.labels(**self._labels)

    def _finish_counters(self) -> dict[str, Counter]:
        name = "request_success"
        reasons = ["stop", "length", "abort"]
        if self._config.build.release >= (0, 13):
            reasons += ["error", "repetition"]
        labels = [*self._labels, "finished_reason"]
        family = Counter(f"vllm:{name}", name, labels, registry=self._registry_for(name))
        return {reason: family.labels(**self._labels, finished_reason=reason) for reason in reasons}

    def _describe_cache(self) -> None:
        config, name = self._config, "cache_config_info"
        labels = {
            "engine": "0",
            "block_size": BLOCK_SIZE,
            "cache_dtype": config.flags.kv_cache_dtype,
            "enable_prefix_caching": config.flags.enable_prefix_caching,
            "gpu_memory_utilization": config.flags.gpu_memory_utilization,
            "kv_cache_size_tokens": config.kv_tokens,
            "num_gpu_blocks": config.kv_tokens // BLOCK_SIZE,
        }
        Gauge(f"vllm:{name}", name, labels, registry=self._registry_for(name)).labels(**labels).set(1)
