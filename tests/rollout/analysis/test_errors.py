import pytest

from tests.rollout.analysis.traffic import BOTH_SOURCES, GOOD, Analysis, Pod, analysis, repeat, reply, stage
from vllm_fleet.api.checks import Result
from vllm_fleet.rollout.analysis import AnalysisMode, after_promotion, without_target

TOOLS = {"features": ("stream", "tools")}


@pytest.mark.parametrize(
    ("outcome", "words"),
    [("error", "got HTTP 500"), ("rejected", "got HTTP 400"), ("cut", "were cut"), ("empty", "were empty")],
)
@pytest.mark.parametrize("mode", [AnalysisMode.SHADOW, AnalysisMode.ANALYZE])
def test_whatever_a_client_would_call_a_failure_is_one(mode, outcome, words):
    verdict = analysis(new={"failing": 0.05, "outcome": outcome}, mode=mode).finish().verdict
    assert verdict.result is Result.FAIL
    assert words in verdict.message
    assert verdict.message.endswith("(from the request log)")


@pytest.mark.parametrize(("outcome", "streams"), [("error", True), ("cut", True), ("cut", False)])
def test_the_metrics_count_each_failed_request_once(outcome, streams):
    run = analysis(new={"failing": 0.1, "outcome": outcome, "streams": streams}, log=False).run(50)
    assert (run.evidence.target.clients.failed, run.evidence.target.clients.requests) == (10, 100)
    assert run.verdict.message.endswith("(from the metrics)")


@pytest.mark.parametrize(
    ("old", "new", "result"), [(0, 1, Result.FAIL), (0, 0.1, Result.INCONCLUSIVE), (0.1, 0.1, Result.PASS)]
)
def test_the_metrics_blame_the_build_for_rejections_only_if_one_client_cannot_explain_them(old, new, result):
    sides = ({"failing": share, "outcome": "rejected"} for share in (old, new))
    assert analysis(*sides, log=False, duration="2m").finish().verdict.result is result


@BOTH_SOURCES
def test_a_rate_over_the_limit_needs_confidence_to_fail(log):
    run = analysis(new={"failing": 0.03}, log=log).run(50)
    assert (run.check("errorRate").target, run.verdict.result) == ("3 % of 100", Result.RUNNING)
    assert run.finish().verdict.result is Result.FAIL


@BOTH_SOURCES
@pytest.mark.parametrize(
    ("old", "new", "result"), [(0.1, 0.1, Result.INCONCLUSIVE), (1, 0, Result.PASS), (0.6, 0.1, Result.PASS)]
)
def test_a_broken_old_build_excuses_an_equal_one_and_does_not_block_a_better_one(log, old, new, result):
    assert (
        analysis({"failing": old}, {"failing": new}, log=log, duration="2m").finish().verdict.result is result
    )


@pytest.mark.parametrize(("old_pod", "result"), [("rejected", Result.RUNNING), ("ok", Result.FAIL)])
def test_after_promotion_the_old_pods_answer_to_a_copy_decides(old_pod, result):
    run = analysis().run(100)
    run.begin(stage(AnalysisMode.PROMOTED, may_copy=True), after_promotion(run.evidence))
    repeat(run, 5, lambda: run.new[0].record(reply("rejected"), 3, other=reply(old_pod)))
    assert run.verdict.result is result


def test_trouble_that_begins_on_both_sides_at_once_is_not_the_builds():
    run = analysis({"rate": 6}).run(300)
    run.old[0].failing = run.new[0].failing = 0.3
    assert {run.run(10).verdict.result for _ in range(12)} == {Result.RUNNING}


def test_a_rare_kind_of_request_that_always_fails():
    run = analysis({"rate": 8}, {"rate": 8}).run(100)
    for _ in range(4):
        run.old[0].record(model="legal")
        run.new[0].record(reply("error"), model="legal")
        run.run(40)
    assert run.evidence.target.clients.failed / run.evidence.target.clients.requests < 0.01
    assert "4 of 4 requests to /v1/chat/completions legal stream failed" in run.verdict.message
    assert run.verdict.result is Result.FAIL


@pytest.mark.parametrize(
    ("old", "new", "same_model", "result"),
    [
        ({"called_tool": True}, {}, True, Result.FAIL),
        ({}, {"truncated": True}, True, Result.FAIL),
        ({}, {"truncated": True}, False, Result.RUNNING),
        ({"truncated": True}, {"truncated": True}, True, Result.RUNNING),
    ],
)
def test_whole_replies_that_call_no_tool_or_never_stop(old, new, same_model, result):
    run = analysis(mode=AnalysisMode.SHADOW, same_model=same_model)
    run.old[0].record(reply("ok", **old), 30, other=reply("ok", **new), **TOOLS)
    run.old[0].record(reply("abandoned", text_bytes=9), 30, other=reply("ok", truncated=True), **TOOLS)
    assert run.run(10).verdict.result is result


@BOTH_SOURCES
def test_a_late_fault_is_not_diluted_by_a_good_past(log):
    run = analysis(mode=AnalysisMode.WATCH, duration="15m", log=log).run(3000)
    run.new[0].failing = 0.2
    assert run.run(30).verdict.result is Result.FAIL
    assert run.evidence.target.clients.failed / run.evidence.target.clients.requests < 0.01


def test_clients_with_the_previous_key_pause_the_rollout():
    verdict = analysis(new={"failing": 0.5, "outcome": "unauthorized"}).run(20).verdict
    assert verdict.result is Result.INCONCLUSIVE
    assert "previous API key" in verdict.message


@BOTH_SOURCES
def test_synthetic_requests_do_not_dilute_clients_errors(log):
    run = analysis({"synthetic_rate": 4}, {"rate": 0.1, "failing": 0.2, "synthetic_rate": 4}, log=log)
    assert "clients' requests failed" in run.finish().verdict.message
    assert run.verdict.result is Result.FAIL


@pytest.mark.parametrize(("others_began", "result"), [(2, Result.FAIL), (40, Result.RUNNING)])
def test_a_client_that_gives_up_counts_unless_it_stood_in_a_queue(others_began, result):
    run = analysis(new={"rate": 0}, judges_latency=False).run(100)
    new = run.new[0]
    new.record(reply("abandoned", seconds=30, silent=30), 10)
    new.record(reply("ok", seconds=others_began), 10)
    assert run.scrape().verdict.result is result


def test_a_client_that_stops_a_flowing_stream_was_served():
    run = analysis().run(100)
    run.new[0].record(GOOD.model_copy(update={"outcome": reply("abandoned").outcome}), 50)
    assert run.scrape().evidence.target.clients.failed == 0


def test_requests_that_never_end_count_while_others_are_answered():
    run = analysis()
    repeat(run, 35, run.new[0].hold)
    assert (run.check("errorRate").result, run.check("stall").result) == (Result.FAIL, Result.PASS)


def test_a_pod_that_answers_only_our_requests_is_stalled():
    run = analysis(new={"rate": 0, "synthetic_rate": 1})
    run.new[0].hold()
    assert run.finish().check("stall").result is Result.FAIL


def test_requests_that_are_not_inference_are_left_out():
    run = analysis()
    run.new[0].record(reply("error"), 50, route="other")
    assert run.run(10).evidence.target.clients.failed == 0


@pytest.mark.parametrize(
    ("new", "node"),
    [
        ([{"failing": 0.1}], "n0"),
        ([{"failing": 1}], None),
        ([{"failing": 0.1, "outcome": "rejected"}], None),
        ([{}, {"failing": 1}], "n1"),
        ([{"failing": 0.2}, {"failing": 0.2}], None),
    ],
)
def test_a_failure_names_the_node_that_may_be_its_cause(new, node):
    pods = [Pod(f"new-{index}", node=f"n{index}", **each) for index, each in enumerate(new)]
    check = Analysis([Pod("old")], pods, stage()).finish().check("errorRate")
    assert (check.result, check.node) == (Result.FAIL, node)


@pytest.mark.parametrize(("others", "result"), [(0, Result.FAIL), (2, Result.PASS)])
def test_an_unknown_model_is_the_builds_fault_if_it_serves_nobody_else(others, result):
    run = analysis(new={"rate": others}, duration="2m")
    repeat(run, 70, lambda: run.new[0].record(reply("rejected"), 2, model="?", client="lost"))
    assert run.verdict.result is result


def test_a_build_that_fails_everyone_does_not_pass_because_the_old_one_does_too():
    run = analysis({"rate": 0, "synthetic_rate": 2}, {"rate": 0, "synthetic_rate": 2}, duration="1m")
    repeat(run, 130, lambda: run.new[0].record(reply("error"), other=reply("error")))
    assert run.verdict.result is Result.INCONCLUSIVE


def test_failures_that_end_before_the_first_good_reply_are_not_taken_for_the_rate():
    run = analysis(new={"rate": 0}).run(100)
    run.new[0].hold(250)
    run.new[0].record(reply("error"), 5)
    assert run.scrape().verdict.result is Result.RUNNING


@pytest.mark.parametrize(("since_served", "result"), [(50, Result.RUNNING), (200, Result.FAIL)])
def test_a_deep_queue_in_which_everyone_gives_up_is_excused_for_a_while(since_served, result):
    run = analysis().run(100)
    run.new[0].rate = 0
    queued = reply("abandoned", seconds=30, silent=30, open_at_start=80, waiting_at_start=30)
    run.run(since_served).new[0].record(queued, 20)
    assert run.scrape().verdict.result is result


def test_a_chance_run_of_one_kind_is_not_the_builds_if_the_old_one_rejects_that_kind_too():
    run = analysis({"rate": 6}).run(100)
    run.old[0].record(count=290, model="sql")
    run.old[0].record(reply("rejected"), 50, model="sql")
    run.run(10).old[0].record(count=17, model="sql")
    run.old[0].record(reply("rejected"), 3, model="sql")
    run.new[0].record(count=3, model="sql")
    run.new[0].record(reply("rejected"), 8, model="sql")
    assert run.run(10).verdict.result is Result.RUNNING

    run.new[0].record(reply("rejected"), 8, model="sql")
    assert run.run(10).verdict.result is Result.FAIL


@pytest.mark.parametrize(("failing", "counted"), [("a", 1), ("abc", 30)])
def test_a_client_is_excused_only_if_it_fails_far_more_often_than_the_others(failing, counted):
    run = analysis(new={"rate": 0}, judges_latency=False).run(100)
    for _ in range(10):
        for client in "abc":
            run.new[0].record(count=20, client=client)
            run.new[0].record(reply("rejected"), int(client in failing), client=client)
        run.run(10)
    assert run.evidence.target.clients.rejected == counted


def test_failures_and_hangs_without_a_stream_add_up():
    run = analysis({"streams": False}, {"streams": False}, mode=AnalysisMode.WATCH, judges_latency=False).run(
        10
    )
    for _ in range(60):  # Each is 0.9 % of the requests.
        run.run(50).serve(5).new[0].record(reply("error"))
        run.new[0].record(reply("abandoned", seconds=20, silent=20))
        run.scrape()
    assert run.verdict.result is Result.FAIL
    assert "failed or were given up on" in run.verdict.message


LATE = {"first_token": 20, "seconds": 22}


@pytest.mark.parametrize(
    ("worse", "result"),
    [
        ({"reasoning_bytes": 400}, Result.FAIL),
        ({"text_bytes": 4}, Result.FAIL),
        ({"text_bytes": 60}, Result.INCONCLUSIVE),
        (LATE, Result.FAIL),
        (LATE | {"open_at_start": 2}, Result.FAIL),
        (LATE | {"open_at_start": 2, "queued": 20}, Result.PASS),
        (LATE | {"fresh_bytes": 60_000}, Result.PASS),
        (LATE | {"recent_bytes": 60_000}, Result.PASS),
    ],
)
@pytest.mark.parametrize("is_one_sided", [True, False])
def test_whole_replies_are_worse_only_if_the_old_builds_are_not_as_often(worse, result, is_one_sided):
    run = analysis(mode=AnalysisMode.SHADOW, duration="1m", judges_latency=False).run(5)
    run.old[0].record(GOOD, 100, other=reply("ok", **worse))
    run.old[0].record(reply("ok", **worse), 0 if is_one_sided else 90, other=GOOD)
    assert run.finish().verdict.result is (result if is_one_sided else Result.PASS)


@pytest.mark.parametrize(("rejected", "result"), [(0.02, Result.PASS), (0.1, Result.INCONCLUSIVE)])
def test_rejections_that_could_hide_a_fault_pause_a_rollout_from_pods_without_a_log(rejected, result):
    both = {"failing": rejected, "outcome": "rejected", "rate": 6}
    run = analysis(both | {"has_log": False}, both, duration="2m", is_last=True)
    assert run.finish().verdict.result is result


def test_pairs_of_an_earlier_try_do_not_excuse_the_next():
    run = analysis(mode=AnalysisMode.SHADOW, judges_latency=False).run(10)
    word = reply("ok", text_bytes=4)
    run.old[0].record(GOOD, 900, other=GOOD)
    run.old[0].record(word, 30, other=GOOD)
    run.run(10).begin(run.stage, without_target(run.evidence))
    run.run(10).old[0].record(GOOD, 30, other=word)
    assert run.run(10).verdict.result is Result.FAIL


@pytest.mark.parametrize(("same_model", "result"), [(True, Result.FAIL), (False, Result.RUNNING)])
def test_long_waits_without_a_stream_count_if_the_same_model_has_begun_to_crawl(same_model, result):
    run = analysis({"rate": 0.5, "streams": False}, {"rate": 0.5, "streams": False}).run(300)
    run.begin(
        stage(AnalysisMode.PROMOTED, judges_latency=False, same_model=same_model),
        after_promotion(run.evidence),
    )
    run.new[0].slowdown = 6
    for _ in range(20):
        began = run.serve(10).new[0].now - 20
        run.new[0].record(reply("abandoned", seconds=6, silent=6), started_at=began)
        run.new[0].record(started_at=began + 2)  # So it stood in no queue.
        run.scrape()
    assert run.verdict.result is result


@pytest.mark.parametrize(("through_sidecar", "result"), [(True, Result.INCONCLUSIVE), (False, Result.PASS)])
def test_synthetic_requests_do_not_vouch_for_a_sidecar_that_lets_no_client_through(through_sidecar, result):
    ours = {"synthetic_rate": 2}
    run = analysis(ours, ours | {"rate": 0}, duration="2m", through_sidecar=through_sidecar)
    assert run.finish().verdict.result is result
