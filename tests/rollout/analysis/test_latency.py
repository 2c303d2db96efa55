import pytest

from tests.rollout.analysis.traffic import BOTH_SOURCES, Analysis, Pod, analysis, repeat, reply, stage
from vllm_fleet.api.checks import Result
from vllm_fleet.rollout.analysis import AnalysisMode, after_promotion, next_step

IDLE = {"rate": 0}


@BOTH_SOURCES
def test_a_slower_canary_fails_though_its_light_load_hides_it(log):
    run = analysis({"rate": 7}, {"rate": 1, "slowdown": 1.5}, log=log).finish()
    check = run.check("interTokenLatency")
    assert float(check.target.split()[0]) < float(check.stable.split()[0])
    assert run.verdict.result is Result.FAIL


@BOTH_SOURCES
def test_an_equal_canary_passes_though_its_heavy_load_slows_it(log):
    run = analysis({"rate": 2}, {"rate": 7}, log=log, duration="2m").finish()
    check = run.check("interTokenLatency")
    assert float(check.target.split()[0]) > 1.5 * float(check.stable.split()[0])
    assert run.verdict.result is Result.PASS


@pytest.mark.parametrize(
    ("slowdown", "limit", "result"),
    [(1.15, 0.2, Result.PASS), (1.5, 0.6, Result.PASS), (1.06, 0.01, Result.INCONCLUSIVE)],
)
def test_a_certain_slowdown_must_exceed_the_limit_and_what_pods_differ_by(slowdown, limit, result):
    run = analysis(new={"slowdown": slowdown}, thresholds={"max_latency_increase": limit}, duration="2m")
    assert run.finish().verdict.result is result


def test_slowness_during_warm_up_is_forgiven():
    run = analysis(new={"slowdown": 2}).run(50)
    run.new[0].slowdown = 1
    assert run.finish().verdict.result is Result.PASS


def served(old, new, **settings):
    run = analysis(IDLE, IDLE, duration="1m", **settings)
    return repeat(run, 66, lambda: run.old[0].record(old, 2), lambda: run.new[0].record(new, 2))


@pytest.mark.parametrize(("first_token", "result"), [(0.15, Result.WARN), (1, Result.FAIL)])
def test_faster_tokens_make_up_for_a_somewhat_later_first_one(first_token, result):
    run = served(reply("ok"), reply("ok", first_token=first_token, seconds=first_token + 1))
    assert run.check("ttft").result is result


@pytest.mark.parametrize(("chunks", "result"), [(100, Result.PASS), (25, Result.FAIL)])
def test_longer_words_are_not_faster_tokens_but_speculation_is(chunks, result):
    run = served(reply("ok", tokens=150, text_bytes=600, chunks=chunks), reply("ok", chunks=100))
    assert run.check("interTokenLatency").result is result


def test_a_cold_prefix_cache_is_more_work_and_not_a_slower_build():
    run = analysis(IDLE, IDLE, duration="1m")
    warm, cold = (reply("ok", fresh_bytes=size, first_token=0.03 + size / 40_000) for size in (200, 9000))
    old, new = run.old[0], run.new[0]
    repeat(run, 66, lambda: old.record(warm, 4), lambda: old.record(cold), lambda: new.record(cold, 2))
    assert run.check("ttft").result is Result.PASS


@pytest.mark.parametrize(("open_requests", "result"), [(60, Result.PASS), (5, Result.FAIL)])
def test_a_queue_counts_only_at_a_load_that_the_old_build_runs_with_ease(open_requests, result):
    run = analysis({"rate": 6}, duration="1m").run(10)
    queued = reply("ok", first_token=5, seconds=7, open_at_start=open_requests, waiting_at_start=3, batch=2)
    assert repeat(run, 56, lambda: run.new[0].record(queued, 3)).check("ttft").result is result


@pytest.mark.parametrize(("policy", "result"), [("Warn", Result.PASS), ("Fail", Result.FAIL)])
def test_latency_on_another_gpu_model_warns_by_default(policy, result):
    new, thresholds = {"slowdown": 1.5, "gpu_model": "L4"}, {"latency_across_gpu_models": policy}
    run = analysis(new=new, thresholds=thresholds, duration="2m").finish()
    assert (run.verdict.result, run.check("ttft").result) == (result, policy)


@BOTH_SOURCES
@pytest.mark.parametrize(("slowdown", "result"), [(1, Result.PASS), (1.5, Result.FAIL)])
def test_a_pooling_model_is_judged_end_to_end(log, slowdown, result):
    run = analysis({"generates": False}, {"generates": False, "slowdown": slowdown}, log=log, duration="2m")
    assert run.finish().verdict.result is result
    assert run.check("interTokenLatency").result is Result.SKIPPED


@pytest.mark.parametrize(
    ("old", "new", "limit", "log", "result", "words"),
    [
        (0, 0, "250ms", False, Result.PASS, "at most 0 %"),
        (0, 3, "2s", True, Result.FAIL, "100 % of"),
        (3, 3, "2s", True, Result.INCONCLUSIVE, "the old build breaks it too"),
        (1.5, 1.5, "2s", False, Result.INCONCLUSIVE, "within the percentile's bucket, 1 s to 2.5 s"),
        (1.5, 1.5, "2s", True, Result.PASS, "at most 0 %"),
    ],
)
def test_the_limit_on_the_first_tokens_tail(old, new, limit, log, result, words):
    thresholds = {"max_ttft_p95": limit, "max_latency_increase": 100}
    run = analysis(
        {"queueing": old}, {"queueing": new}, thresholds=thresholds, log=log, duration="1m"
    ).finish()
    assert run.verdict.result is result
    assert words in run.check("ttftP95").message


@pytest.mark.parametrize(("faults", "result"), [({}, Result.PASS), ({"failing": 0.1}, Result.FAIL)])
def test_without_old_pods_or_their_figures_the_absolute_checks_decide(faults, result):
    run = Analysis([], [Pod("new", slowdown=2, **faults)], stage(duration="1m")).finish()
    assert (run.verdict.result, run.check("ttft").result) == (result, Result.SKIPPED)


def test_an_old_pods_history_is_the_baseline_after_it_was_replaced_in_place():
    old = Pod("old")
    for _ in range(10):
        old.serve(10)
    evidence = Analysis([old], [], stage(AnalysisMode.WATCH)).evidence
    run = Analysis([], [Pod("new", slowdown=1.5)], stage(), next_step(evidence)).finish()
    assert run.verdict.result is Result.FAIL


@pytest.mark.parametrize(("judges_latency", "result"), [(True, Result.FAIL), (False, Result.RUNNING)])
def test_a_build_that_turns_slow_after_its_promotion(judges_latency, result):
    run = analysis().run(200)
    run.begin(stage(AnalysisMode.PROMOTED, judges_latency=judges_latency), after_promotion(run.evidence)).run(
        1200
    )
    run.new[0].slowdown = 1.6
    assert run.finish().verdict.result is result


@pytest.mark.parametrize(("slowdowns", "node"), [([1.6], "n0"), ([1, 2.2], "n1"), ([1.6, 1.6], None)])
def test_slowness_names_the_node_that_it_is_confined_to(slowdowns, node):
    pods = [Pod(f"new-{index}", node=f"n{index}", slowdown=each) for index, each in enumerate(slowdowns)]
    verdict = Analysis([Pod("old")], pods, stage(duration="2m")).finish().verdict
    assert {check.node for check in verdict.checks if check.result is Result.FAIL} == {node}
