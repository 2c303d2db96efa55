"""When a step ends, and with what."""

import pytest

from tests.rollout.analysis.traffic import BOTH_SOURCES, analysis, repeat, reply, stage
from vllm_fleet.api.checks import Result
from vllm_fleet.api.evidence import Evidence
from vllm_fleet.rollout.analysis import AnalysisMode, SyntheticRates, evaluate, wants_copies

IDLE = {"rate": 0}


@BOTH_SOURCES
def test_an_equal_build_passes_after_warm_up_and_the_duration(log):
    run = analysis(log=log).run(650)
    assert run.verdict.result is Result.RUNNING
    assert run.run(10).verdict.result is Result.PASS


@pytest.mark.parametrize("duration", ["0s", "10m"])
@pytest.mark.parametrize("mode", AnalysisMode)
def test_empty_evidence_is_running(mode, duration):
    assert evaluate(Evidence(), stage(mode, duration)).result is Result.RUNNING


@pytest.mark.parametrize("mode", [AnalysisMode.WATCH, AnalysisMode.PROMOTED])
def test_outside_a_step_nothing_passes(mode):
    assert analysis(mode=mode, duration="30s").run(100).verdict.result is Result.RUNNING


@BOTH_SOURCES
@pytest.mark.parametrize("idle", [("old",), ("new",), ("old", "new")])
def test_no_data_is_never_a_pass(idle, log):
    run = analysis(**dict.fromkeys(idle, IDLE), log=log, duration="1m").finish()
    assert (run.verdict.result, run.now) == (Result.INCONCLUSIVE, 126)
    assert "too little traffic" in run.verdict.message


@pytest.mark.parametrize(
    ("rate", "is_last", "ends_at", "result"),
    [
        (0, True, 66, Result.PASS),
        (1, False, 66, Result.PASS),
        (1, True, 200, Result.PASS),
        (0.1, True, 726, Result.WARN),
    ],
)
def test_the_last_step_waits_for_clients_where_there_are_any(rate, is_last, ends_at, result):
    pod = {"rate": rate, "synthetic_rate": 2}
    run = analysis(pod, pod, duration="1m", is_last=is_last).finish()
    assert (run.now, run.verdict.result, run.check("errorRate").result) == (ends_at, Result.PASS, result)


@pytest.mark.parametrize(("limit", "tops_up"), [(0.01, True), (0.2, False)])
def test_synthetic_traffic_goes_on_while_the_specs_thresholds_leave_latency_undecided(limit, tops_up):
    run = analysis(
        {"rate": 4}, {"rate": 4, "slowdown": 1.06}, duration="1m", thresholds={"max_latency_increase": limit}
    )
    top_up = SyntheticRates(run.run(70).stage)
    assert any(top_up.due(run.observer) for _ in range(4)) == tops_up


def test_a_shadow_step_copies_until_it_is_decided():
    run = analysis(mode=AnalysisMode.SHADOW, duration="1m").run(30)
    assert wants_copies(run.evidence, run.stage)
    assert not wants_copies(run.finish().evidence, run.stage)
    assert (run.verdict.result, run.check("shadow").target) == (Result.PASS, "131 copies")


@pytest.mark.parametrize(("verified", "result"), [(True, Result.PASS), (False, Result.INCONCLUSIVE)])
@pytest.mark.parametrize(
    ("old", "log", "words"), [(IDLE, True, "no traffic to copy"), ({}, False, "without the middleware")]
)
def test_with_nothing_to_copy_it_says_so_and_goes_on_only_after_verify(old, log, words, verified, result):
    run = analysis(old, mode=AnalysisMode.SHADOW, duration="1m", verified=verified, log=log).finish()
    assert (run.verdict.result, run.now) == (result, 66)
    assert words in run.check("shadow").message


@pytest.mark.parametrize(
    ("why", "result", "words"),
    [("tooLarge", Result.PASS, "left out: 66 too large"), ("unreachable", Result.ERROR, "NetworkPolicy")],
)
def test_requests_that_were_not_copied_are_counted(why, result, words):
    run = analysis(IDLE, mode=AnalysisMode.SHADOW, duration="1m", verified=True)
    assert repeat(run, 66, lambda: run.old[0].record(not_copied=why)).verdict.result is result
    assert words in run.check("shadow").message


def test_a_copy_that_fails_on_both_builds_is_excused():
    run = analysis(mode=AnalysisMode.SHADOW, duration="1m")
    repeat(run, 66, lambda: run.old[0].record(reply("rejected"), 5, other=reply("rejected")))
    assert run.verdict.result is Result.PASS


def test_copies_that_time_out_while_the_new_pod_cannot_be_read_do_not_count():
    run = analysis(IDLE, mode=AnalysisMode.SHADOW).run(20)
    run.new[0].readable = False
    run.old[0].record(count=20, other=reply("abandoned", seconds=36, silent=36))
    assert run.run(10).verdict.result is Result.ERROR
    run.new[0].readable = True
    assert run.run(10).verdict.result is Result.RUNNING


def test_a_short_step_waits_for_synthetic_requests_that_are_slow_to_come():
    slow = {"rate": 0, "synthetic_rate": 3}
    run = analysis(slow, slow, duration="3s", thresholds={"max_latency_increase": 100}).finish()
    assert run.verdict.result is Result.PASS
    assert run.schedule.overtime_end < run.now < run.schedule.wait_end


def test_requests_that_the_old_pods_refuse_for_their_key_are_nothing_to_copy():
    run = analysis(IDLE, mode=AnalysisMode.SHADOW, duration="1m", verified=True)
    assert repeat(run, 66, lambda: run.old[0].record(reply("unauthorized"))).verdict.result is Result.PASS


def test_synthetic_traffic_goes_on_while_too_few_requests_rule_out_the_specs_error_rate():
    pod = {"rate": 0, "synthetic_rate": 2}
    run = analysis(pod, pod, duration="1m", thresholds={"max_error_rate": 0.2})
    for _ in range(14):
        run.new[0].record(reply("error"), 2, source="operator")
        run.run(5)
    top_up = SyntheticRates(run.stage)
    assert run.verdict.result is Result.RUNNING
    assert any(top_up.due(run.observer) for _ in range(4))
