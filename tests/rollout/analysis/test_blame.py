"""What is the build's doing when no copy tells, and what belongs to a client, a kind or an earlier try."""

import pytest

from tests.rollout.analysis.traffic import BOTH_SOURCES, Analysis, Pod, analysis, repeat, reply, stage
from vllm_fleet.api.checks import Result
from vllm_fleet.rollout.analysis import AnalysisMode, after_promotion, next_step

TOOLS = {"features": ("stream", "tools")}
SLOW = reply("ok", seconds=10)


def shadowed(*requests):
    """In an analyze step, after a shadow step in which the old pod also logged these."""
    run = analysis(mode=AnalysisMode.SHADOW, duration="1m").run(5)
    repeat(run, 20, *(lambda each=each: run.old[0].record(**each) for each in requests))
    run.new[0].rate, run.new[0].serving = 2, True
    return run.begin(stage(duration="1m"), next_step(run.evidence))


def fail(run, failure, count, **request):
    """Three times, each a moment after other requests were served."""
    for _ in range(3):
        run.serve(10).new[0].now += 1
        run.new[0].record(failure, count, **request)
        run.scrape()
    return run


def promoted(**pod):
    run = analysis(pod, pod).run(100)
    return run.begin(stage(AnalysisMode.PROMOTED), after_promotion(run.evidence)).run(20)


@pytest.mark.parametrize(
    ("shadow", "each_read", "old_too", "result"),
    [
        ([{"not_copied": "sideEffects"}], 1, False, Result.FAIL),
        ([{"not_copied": "sideEffects"}], 1, True, Result.PASS),
        ([], 1, False, Result.WARN),
        ([], 6, False, Result.INCONCLUSIVE),
        (None, 1, False, Result.INCONCLUSIVE),
        (None, 1, True, Result.PASS),
    ],
)
def test_one_clients_rejections_are_excused_only_so_far(shadow, each_read, old_too, result):
    run = analysis(duration="1m").run(2) if shadow is None else shadowed(*shadow)
    pods = [*run.new, *run.old[:old_too]]
    repeat(
        run, 127, *(lambda pod=pod: pod.record(reply("rejected"), each_read, client="one") for pod in pods)
    )
    assert run.check("errorRate").result is result


def test_a_client_whose_requests_failed_on_both_builds_in_the_shadow_step_needs_no_more_copies():
    run = shadowed({"reply": reply("error"), "other": reply("error")})
    pods = (*run.old, *run.new)
    repeat(run, 66, *(lambda pod=pod: pod.record(reply("error"), client="one") for pod in pods))
    assert run.verdict.result is Result.PASS


@pytest.mark.parametrize(
    ("outcome", "share", "result"),
    [("empty", 1, "Fail"), ("empty", 0.05, "Inconclusive"), ("cut", 0.1, "Fail"), ("empty", 0, "Pass")],
)
def test_the_new_pods_log_counts_though_the_old_pods_keep_none(outcome, share, result):
    run = analysis({"has_log": False}, {"failing": share, "outcome": outcome, "rate": 4}, duration="1m")
    run.run(10).begin(run.stage, run.evidence)
    assert run.evidence.target.clients.requests == 40
    assert run.finish().verdict.result == result


@pytest.mark.parametrize(("new_calls", "result"), [(False, Result.FAIL), (True, Result.PASS)])
def test_a_shadow_step_waits_for_rare_tool_calls(new_calls, result):
    run = analysis(mode=AnalysisMode.SHADOW, duration="1m").run(5)
    for _ in range(7):
        run.old[0].record(reply("ok", called_tool=True), other=reply("ok", called_tool=new_calls), **TOOLS)
        assert run.run(20).verdict.result in (Result.RUNNING, result)
    assert run.verdict.result is result


@pytest.mark.parametrize(("new_calls", "result"), [(False, Result.FAIL), (True, Result.RUNNING)])
def test_tool_calls_are_compared_without_copies_too(new_calls, result):
    run = analysis().run(10)
    run.old[0].record(reply("ok", called_tool=True), 12, **TOOLS)
    run.new[0].record(reply("ok", called_tool=new_calls), 5, **TOOLS)
    assert run.run(10).verdict.result is result


@pytest.mark.parametrize(("waited", "result"), [(60, Result.FAIL), (4, Result.RUNNING)])
def test_after_promotion_a_wait_far_over_the_old_builds_longest_is_a_hang(waited, result):
    run = promoted(streams=False).run(100)
    gave_up = reply("abandoned", seconds=waited, silent=waited)
    assert fail(run, gave_up, 10).verdict.result is result


@pytest.mark.parametrize(
    "failure", [reply("error"), reply("abandoned", seconds=5, silent=5)], ids=["500", "left"]
)
@pytest.mark.parametrize(
    ("whose", "result"), [({"client": "new"}, "Warn"), ({"model": "new"}, "Warn"), ({}, "Fail")]
)
def test_after_promotion_failures_of_a_new_client_or_kind_only_warn(failure, whose, result):
    run = promoted()
    assert fail(run, failure, 5, **whose).check("errorRate").result == result


def test_after_promotion_failures_of_many_new_clients_count():
    run = promoted()
    for client in range(12):
        run.new[0].record(reply("error"), client=str(client))
    assert run.run(10).verdict.result is Result.FAIL


@pytest.mark.parametrize(("old", "result"), [(reply("ok"), "Fail"), (SLOW, "Pass"), (None, "Pass")])
@pytest.mark.parametrize("each_read", [1, 6])
def test_latency_is_compared_within_a_kind(old, each_read, result):
    run = analysis({"rate": 1}, {"rate": 1}, duration="1m").run(10)
    for _ in range(7):
        if old:
            run.old[0].record(old, 3, model="sql")
        run.new[0].record(SLOW, 2 * each_read, model="sql")
        run.run(8)
    assert run.check("interTokenLatency").result == result


def test_a_rare_kind_that_is_far_slower_is_named():
    run = analysis({"rate": 4}, {"rate": 4}, duration="1m").run(50)
    run.old[0].record(count=12, model="sql")
    run.new[0].record(SLOW, 12, model="sql")
    assert "for /v1/chat/completions sql stream" in run.run(1).verdict.message
    assert run.verdict.result is Result.FAIL


def test_a_scale_up_on_another_gpu_model_after_promotion_only_warns():
    run = promoted()
    run.new += [Pod(f"more-{index}", rate=1.2, slowdown=1.8, gpu_model="L4") for index in range(4)]
    assert run.run(300).check("interTokenLatency").result is Result.WARN


def test_latency_of_another_model_only_warns():
    run = analysis(new={"slowdown": 1.6}, duration="1m", same_model=False).finish()
    assert (run.verdict.result, run.check("interTokenLatency").result) == (Result.PASS, Result.WARN)


@BOTH_SOURCES
def test_a_pod_from_an_earlier_try_is_judged_by_what_it_does_from_now_on(log):
    new = Pod("new", failing=1, restarts=2, predates_rollout=True)
    new.hold(20 * log)
    new.serve(50)
    new.failing = 0
    run = Analysis([Pod("old")], [new], stage(), log=log).run(150)
    assert (run.verdict.result, run.evidence.target.clients.failed) == (Result.RUNNING, 0)
    new.failing = 1
    assert run.run(10).verdict.result is Result.FAIL


def test_a_pod_that_answered_just_before_the_last_read_has_not_stalled():
    run = analysis(new={"rate": 0})
    [pod] = run.new
    pod.hold(3, features=())
    for _ in range(15):
        pod.record()
        run.serve(5).scrape().serve(5).scrape()

        assert run.evidence.target.stalled_seconds <= 12


def test_a_few_rejections_that_fall_on_the_new_pod_by_chance_do_not_fail_it():
    run = analysis(old={"rate": 0}, new={"rate": 0})
    [old], [new] = run.old, run.new
    old.record(count=25)
    new.record(count=13)
    new.record(reply("rejected"), count=4)
    assert run.serve(10).scrape().verdict.result != "Fail"

    old.record(count=25)
    new.record(reply("rejected"), count=25)
    assert run.serve(10).scrape().verdict.result == "Fail"
