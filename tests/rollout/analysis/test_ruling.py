import pytest

from tests.rollout.analysis.traffic import Analysis, Pod, analysis
from vllm_fleet.api.checks import Result
from vllm_fleet.api.evidence import Evidence
from vllm_fleet.api.rollout import Analyze, Thresholds
from vllm_fleet.rollout.analysis import rule


def test_an_equal_build_passes_after_warm_up_and_the_duration():
    run = analysis().run(655)
    assert run.ruling.result is Result.RUNNING
    assert run.run(5).ruling.result is Result.PASS
    assert {check.result for check in run.ruling.checks} == {Result.PASS}


@pytest.mark.parametrize("duration", ["0s", "10m"])
def test_empty_evidence_is_running(duration):
    assert rule(Evidence(), Analyze(duration=duration), Thresholds()).result is Result.RUNNING


@pytest.mark.parametrize("idle", [("old",), ("new",), ("old", "new")])
def test_no_data_is_never_a_pass(idle):
    run = analysis(**{side: {"rate": 0} for side in idle}).finish()
    assert (run.ruling.result, run.now) == (Result.INCONCLUSIVE, 1260)
    assert "too little traffic" in run.ruling.message


def test_a_slower_canary_fails_though_its_light_load_hides_it():
    run = analysis({"rate": 7}, {"rate": 1, "slowdown": 1.5}).finish()
    assert run.ruling.result is Result.FAIL
    check = run.check("interTokenLatency")
    assert float(check.target.split()[0]) < float(check.stable.split()[0])
    assert "maxLatencyIncrease is +20 %" in check.message


def test_an_equal_canary_passes_though_its_heavy_load_slows_it():
    run = analysis({"rate": 2}, {"rate": 7}).finish()
    check = run.check("interTokenLatency")
    assert float(check.target.split()[0]) > 1.5 * float(check.stable.split()[0])
    assert run.ruling.result is Result.PASS


def test_loads_that_differ_and_never_vary_cannot_be_matched():
    run = analysis({"rate": 2, "swell": (1,)}, {"rate": 8, "swell": (1,)}).finish()
    assert run.ruling.result is Result.INCONCLUSIVE


@pytest.mark.parametrize(
    ("slowdown", "limit", "result"),
    [(1.15, 0.2, Result.PASS), (1.5, 0.6, Result.PASS), (1.06, 0.01, Result.INCONCLUSIVE)],
)
def test_a_certain_slowdown_must_exceed_the_limit_and_what_pods_differ_by(slowdown, limit, result):
    run = analysis(new={"slowdown": slowdown}, max_latency_increase=limit).finish()
    assert run.ruling.result is result


def test_slowness_during_warm_up_is_forgiven():
    run = analysis(new={"slowdown": 2}).run(60)
    run.new[0].slowdown = 1
    assert run.finish().ruling.result is Result.PASS
    assert run.check("interTokenLatency").target == run.check("interTokenLatency").stable


@pytest.mark.parametrize(("policy", "result"), [("Warn", Result.PASS), ("Fail", Result.FAIL)])
def test_latency_on_another_gpu_model_warns_by_default(policy, result):
    run = analysis(new={"slowdown": 1.5, "gpu_model": "L4"}, latency_across_gpu_models=policy).finish()
    assert (run.ruling.result, run.check("interTokenLatency").result) == (result, policy)


@pytest.mark.parametrize(("rate", "result"), [(4, Result.FAIL), (8, Result.WARN)])
def test_a_queue_is_the_builds_fault_unless_it_gets_more_traffic(rate, result):
    run = analysis(new={"queueing": 1, "rate": rate}).finish()
    assert (run.check("ttft").result, run.check("queue").result) == (result, Result.WARN)


@pytest.mark.parametrize(("slowdown", "result"), [(1, Result.PASS), (1.5, Result.FAIL)])
def test_a_pooling_model_is_judged_end_to_end(slowdown, result):
    run = analysis({"generates": False}, {"generates": False, "slowdown": slowdown}).finish()
    assert (run.ruling.result, run.check("e2eLatency").result) == (result, result)
    assert run.check("interTokenLatency").result is Result.SKIPPED


@pytest.mark.parametrize(
    "faults",
    [
        {"refusing": 0.1},
        {"breaking": 0.1},
        {"breaking": 0.1, "streams": False},
        {"refusing": 0.05, "breaking": 0.05},
    ],
)
def test_each_failed_request_counts_once(faults):
    run = analysis(new=faults).run(50)
    assert run.ruling.result is Result.FAIL
    assert "20 of 200 requests failed (10 %), over maxErrorRate of 1 %" in run.ruling.message


def test_a_rate_over_the_limit_needs_confidence_to_fail():
    run = analysis(new={"refusing": 0.02}).run(25)
    assert (run.check("errorRate").target, run.ruling.result) == ("2 % of 100", Result.RUNNING)
    assert run.finish().ruling.result is Result.FAIL


def test_errors_on_both_sides_pause():
    ruling = analysis({"refusing": 0.1}, {"refusing": 0.1}).finish().ruling
    assert ruling.result is Result.INCONCLUSIVE
    assert "the old build is over maxErrorRate of 1 % too" in ruling.message


def test_synthetic_requests_do_not_dilute_clients_errors():
    ruling = analysis(new={"rate": 0.1, "refusing": 0.2, "synthetic_rate": 4}).finish().ruling
    assert ruling.result is Result.FAIL
    assert "clients' requests failed" in ruling.message


@pytest.mark.parametrize(
    ("old", "new", "limit", "result", "words"),
    [
        (0, 0, "250ms", Result.PASS, "at most 0 %"),
        (0, 3, "2s", Result.FAIL, "100 % of"),
        (3, 3, "2s", Result.INCONCLUSIVE, "the old build breaks it too"),
        (1.5, 1.5, "2s", Result.INCONCLUSIVE, "within the percentile's bucket, 1 s to 2.5 s"),
    ],
)
def test_the_limit_on_the_first_tokens_tail(old, new, limit, result, words):
    sides = {"queueing": old, "buckets": (1, 2.5, 10)}, {"queueing": new}
    run = analysis(*sides, max_ttft_p95=limit, max_latency_increase=100).finish()
    assert run.ruling.result is result
    assert words in run.check("ttftP95").message


@pytest.mark.parametrize(("faults", "result"), [({}, Result.PASS), ({"refusing": 0.1}, Result.FAIL)])
def test_without_old_pods_the_absolute_checks_decide(faults, result):
    run = Analysis([], [Pod("new", slowdown=2, **faults)]).finish()
    assert (run.ruling.result, run.check("ttft").result) == (result, Result.SKIPPED)


@pytest.mark.parametrize(("old_too", "result"), [(False, Result.FAIL), (True, Result.INCONCLUSIVE)])
def test_a_hang_under_traffic(old_too, result):
    run = analysis().run(600)
    run.new[0].hung, run.old[0].hung = True, old_too
    assert run.finish().ruling.result is result
    assert "without producing a token" in run.ruling.message


@pytest.mark.parametrize(("old", "new", "result"), [(0, 1, "Fail"), (1, 1, "Inconclusive"), (1, 0, "Pass")])
def test_restarts_since_the_analysis_began(old, new, result):
    run = analysis({"restarts": 3}, {"restarts": 2}).run(100)
    run.old[0].restarts += old
    run.new[0].restarts += new
    assert run.finish().ruling.result == result
