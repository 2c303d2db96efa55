"""Reads vLLM's /metrics page, under the names of any release since 0.8."""

import math
from collections import defaultdict

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from vllm_fleet.rollout.analysis import Counters, Reading

_RUNNING = "vllm:num_requests_running"
_WAITING = "vllm:num_requests_waiting"
_FINISHED = "vllm:request_success_total"  # Failures too, despite its name.
_FIRST_TOKEN = "vllm:time_to_first_token_seconds"
_BUCKETS = f"{_FIRST_TOKEN}_bucket"
_GENERATED = "vllm:generation_tokens_total"
_HTTP = "http_requests_total"
_STARTED = "process_start_time_seconds"
# The newest name comes first. Some releases expose two, which must not be added.
_CACHE_USAGE = ("vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc")
_INTER_TOKEN = ("vllm:inter_token_latency_seconds", "vllm:time_per_output_token_seconds")
_COUNTERS = {
    "preemptions": ("vllm:num_preemptions_total",),
    "prompt_tokens": ("vllm:prompt_tokens_total",),
    "cached_tokens": (
        "vllm:prompt_tokens_cached_total",
        "vllm:prefix_cache_hits_total",
        "vllm:gpu_prefix_cache_hits_total",
    ),
    "first_tokens": (f"{_FIRST_TOKEN}_count",),
    "first_token_seconds": (f"{_FIRST_TOKEN}_sum",),
    "later_token_seconds": tuple(f"{name}_sum" for name in _INTER_TOKEN),
    "ended": ("vllm:e2e_request_latency_seconds_count",),
    "ended_seconds": ("vllm:e2e_request_latency_seconds_sum",),
    "ended_tokens": ("vllm:request_generation_tokens_sum",),
}
_LENGTHS = {
    "allowed_several": "vllm:request_params_max_tokens_bucket",
    "made_several": "vllm:request_generation_tokens_bucket",
}
_WANTED = {_RUNNING, _WAITING, _FINISHED, _GENERATED, _BUCKETS, _HTTP, _STARTED, *_CACHE_USAGE}.union(
    _LENGTHS.values(), *_COUNTERS.values()
)
_NOT_INFERENCE = ("none", "/tokenize", "/detokenize")
_LARGEST = 2**53
_MAX_SERIES = 20_000


class MetricsError(Exception):
    """A page that cannot be judged by. The text follows a pod's name."""


def parse_metrics(page: str) -> Reading:
    """Series are added up over their labels, so a data-parallel pod counts as one."""
    series = _series(page)
    if _RUNNING not in series:
        raise MetricsError("exposes no vLLM metrics: remove --disable-log-stats")

    def values(*names: str) -> list[float]:
        return next(([sample.value for sample in series[name]] for name in names if name in series), [])

    def finished(*reasons: str) -> float:
        samples = series.get(_FINISHED, [])
        return sum(sample.value for sample in samples if sample.labels.get("finished_reason") in reasons)

    def replies(status: str) -> float:
        return sum(sample.value for sample in series.get(_HTTP, []) if _is_inference(sample, status))

    def over_one(name: str) -> float:
        buckets = _buckets(series.get(name, []))
        return buckets.get(math.inf, 0) - buckets.get(1, 0)

    usage = values(*_CACHE_USAGE)
    return Reading(
        Counters(
            answered=replies("2"),
            rejected=replies("4"),
            refused=replies("5"),
            finished=finished("stop", "length", "repetition"),
            broken=finished("error"),
            # The inter-token histogram counts steps, and with speculation a step yields several tokens.
            later_tokens=max(0, sum(values(_GENERATED)) - sum(values(*_COUNTERS["first_tokens"]))),
            **{field: sum(values(*names)) for field, names in _COUNTERS.items()},
            **{field: over_one(name) for field, name in _LENGTHS.items()},
        ),
        first_token_buckets={
            bound: count
            for bound, count in _buckets(series.get(_BUCKETS, [])).items()
            if math.isfinite(bound)
        },
        running=sum(values(_RUNNING)),
        waiting=sum(values(_WAITING)),
        cache_usage=sum(usage) / max(1, len(usage)),
        started_at=min(values(_STARTED), default=None),
    )


def _series(page: str) -> dict[str, list[Sample]]:
    # The parser is slow, and nine lines in ten are of no use here.
    lines = [line for line in page.splitlines() if line.partition("{")[0].partition(" ")[0] in _WANTED]
    if len(lines) > _MAX_SERIES:
        raise MetricsError("exposes too many series")
    try:
        families = list(text_string_to_metric_families("\n".join(lines)))
    except (ValueError, IndexError):
        raise MetricsError("exposes metrics that are not in Prometheus's format") from None
    series = defaultdict(list)
    for sample in (sample for family in families for sample in family.samples):
        if not 0 <= sample.value <= _LARGEST:
            raise MetricsError(f"exposes an impossible value of {sample.name}")
        series[sample.name].append(sample)
    return dict(series)


def _is_inference(sample: Sample, status: str) -> bool:
    labels = sample.labels
    return (
        labels.get("status", "").startswith(status)
        and labels.get("method") == "POST"
        and labels.get("handler") not in _NOT_INFERENCE
    )


def _buckets(samples: list[Sample]) -> dict[float, float]:
    buckets: dict[float, float] = defaultdict(float)
    for sample in samples:
        try:
            buckets[float(sample.labels["le"])] += sample.value
        except (KeyError, ValueError):
            raise MetricsError(f"exposes a bucket of {sample.name} without a bound") from None
    return dict(buckets)
