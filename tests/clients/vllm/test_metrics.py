import pytest

from vllm_fleet.clients.vllm.metrics import MetricsError, parse_metrics
from vllm_fleet.rollout.analysis import Counters

OWN = 'engine="0",model_name="chat"'
# The shapes of vLLM 0.32.0, with the look-alikes that sit beside each series.
PAGE = f"""\
# HELP process_start_time_seconds Start time.
# TYPE process_start_time_seconds gauge
process_start_time_seconds 1.7e+09
# TYPE vllm:num_requests_running gauge
vllm:num_requests_running{{{OWN}}} 3.0
vllm:num_requests_waiting{{{OWN}}} 2.0
vllm:num_requests_waiting_by_reason{{{OWN},reason="capacity"}} 2.0
vllm:kv_cache_usage_perc{{{OWN}}} 0.25
# TYPE vllm:num_preemptions_total counter
vllm:num_preemptions_total{{{OWN}}} 4.0
vllm:num_preemptions_created{{{OWN}}} 1.7e+09
vllm:prefix_cache_hits_total{{{OWN}}} 128.0
vllm:prompt_tokens_total{{{OWN}}} 900.0
vllm:generation_tokens_total{{{OWN}}} 920.0
vllm:prompt_tokens_by_source_total{{{OWN},source="local_compute"}} 772.0
vllm:prompt_tokens_cached_total{{{OWN}}} 128.0
vllm:request_success_total{{engine="0",finished_reason="stop",model_name="chat"}} 5.0
vllm:request_success_total{{engine="0",finished_reason="length",model_name="chat"}} 11.0
vllm:request_success_total{{engine="0",finished_reason="abort",model_name="chat"}} 7.0
vllm:request_success_total{{engine="0",finished_reason="error",model_name="chat"}} 2.0
vllm:request_success_total{{engine="0",finished_reason="repetition",model_name="chat"}} 1.0
# TYPE vllm:time_to_first_token_seconds histogram
vllm:time_to_first_token_seconds_bucket{{engine="0",le="0.1",model_name="chat"}} 12.0
vllm:time_to_first_token_seconds_bucket{{engine="0",le="2560.0",model_name="chat"}} 20.0
vllm:time_to_first_token_seconds_bucket{{engine="0",le="+Inf",model_name="chat"}} 20.0
vllm:time_to_first_token_seconds_count{{{OWN}}} 20.0
vllm:time_to_first_token_seconds_sum{{{OWN}}} 2.5
vllm:time_to_first_token_seconds_created{{{OWN}}} 1.7e+09
vllm:inter_token_latency_seconds_count{{{OWN}}} 300.0
vllm:inter_token_latency_seconds_sum{{{OWN}}} 6.0
vllm:request_time_per_output_token_seconds_count{{{OWN}}} 19.0
vllm:request_time_per_output_token_seconds_sum{{{OWN}}} 0.4
vllm:e2e_request_latency_seconds_count{{{OWN}}} 19.0
vllm:e2e_request_latency_seconds_sum{{{OWN}}} 8.5
vllm:request_generation_tokens_sum{{{OWN}}} 310.0
vllm:request_generation_tokens_bucket{{engine="0",le="1.0",model_name="chat"}} 5.0
vllm:request_generation_tokens_bucket{{engine="0",le="+Inf",model_name="chat"}} 19.0
vllm:request_params_max_tokens_bucket{{engine="0",le="1.0",model_name="chat"}} 2.0
vllm:request_params_max_tokens_bucket{{engine="0",le="+Inf",model_name="chat"}} 19.0
http_requests_total{{handler="/v1/completions",method="POST",status="2xx"}} 18.0
http_requests_total{{handler="/v1/completions",method="POST",status="4xx"}} 9.0
http_requests_total{{handler="/v1/chat/completions",method="POST",status="5xx"}} 1.0
http_requests_total{{handler="/v1/models",method="GET",status="2xx"}} 50.0
http_requests_total{{handler="/tokenize",method="POST",status="2xx"}} 60.0
http_requests_created{{handler="/v1/completions",method="POST",status="2xx"}} 1.7e+09
"""
OLD_NAMES = PAGE.replace("vllm:inter_token_latency", "vllm:time_per_output_token").replace(
    "vllm:kv_cache", "vllm:gpu_cache"
)


def lines(page, *words):
    return "".join(line for line in page.splitlines(keepends=True) if any(word in line for word in words))


def test_a_page():
    reading = parse_metrics(PAGE)
    assert reading.counters == Counters(
        answered=18,
        rejected=9,
        refused=1,
        finished=17,
        broken=2,
        allowed_several=17,
        made_several=14,
        preemptions=4,
        prompt_tokens=900,
        cached_tokens=128,
        first_tokens=20,
        first_token_seconds=2.5,
        later_tokens=900,  # Three in each step.
        later_token_seconds=6,
        ended=19,
        ended_seconds=8.5,
        ended_tokens=310,
    )
    assert reading.first_token_buckets == {0.1: 12, 2560: 20}
    assert (reading.running, reading.waiting, reading.cache_usage, reading.started_at) == (3, 2, 0.25, 1.7e9)


def test_old_names_read_alike_and_are_not_added_to_new_ones():
    both = PAGE + lines(OLD_NAMES, "vllm:time_per_output_token", "gpu_cache")
    assert parse_metrics(OLD_NAMES) == parse_metrics(both) == parse_metrics(PAGE)


def test_data_parallel_engines_count_as_one_pod():
    reading = parse_metrics(PAGE + lines(PAGE, 'engine="0"').replace('engine="0"', 'engine="1"'))
    assert (reading.running, reading.cache_usage, reading.first_token_buckets[0.1]) == (6, 0.25, 24)


def test_server_errors_are_absent_until_the_first():
    assert parse_metrics(PAGE.replace(lines(PAGE, "5xx"), "")).counters.refused == 0


@pytest.mark.parametrize(
    ("page", "words"),
    [
        (lines(PAGE, "http_", "process_"), "--disable-log-stats"),
        ("<html>", "no vLLM metrics"),
        (PAGE.replace("} 8.5", "} NaN"), "impossible value"),
        (PAGE.replace("} 8.5", "} +Inf"), "impossible value"),
        (PAGE.replace("} 8.5", "} soon"), "format"),
        (PAGE.replace('le="0.1",', ""), "without a bound"),
        (PAGE * 1000, "too many series"),
    ],
    ids=range(7),
)
def test_a_page_that_cannot_be_judged_by(page, words):
    with pytest.raises(MetricsError, match=words):
        parse_metrics(page)
