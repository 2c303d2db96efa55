"""Nothing that a pod did is missed or counted twice."""

import json

import pytest

from tests.rollout.analysis.traffic import BOTH_SOURCES, Analysis, Pod, analysis, reply, stage
from vllm_fleet.api.checks import Result
from vllm_fleet.api.evidence import Evidence
from vllm_fleet.rollout.analysis import AnalysisMode, evaluate, next_step, without_target
from vllm_fleet.rollout.analysis.reporting import Reporting


@BOTH_SOURCES
def test_what_happened_while_the_operator_was_down_counts_once(log):
    run = analysis(new={"failing": 0.005}, log=log).run(100)
    stored = run.evidence
    run.run(100).serve(100).begin(run.stage, stored).begin(run.stage, run.evidence)
    assert (run.evidence.target.clients.requests, run.evidence.target.clients.failed) == (520, 2)
    assert run.evidence.observed_seconds == 100


def test_requests_that_the_log_has_forgotten_went_well():
    run = analysis(new={"rate": 0}).run(10)
    new = run.new[0]
    for _ in range(5):
        new.record(reply("error"))
        new.record(count=199)
    new.log = [request for request in new.log if request.reply.status == 500 or request.number > 990]
    assert run.scrape().check("errorRate").target == "0.5 % of 1000"
    assert run.verdict.result is Result.RUNNING


@BOTH_SOURCES
@pytest.mark.parametrize(("old", "new", "result"), [(0, 1, "Fail"), (1, 1, "Inconclusive"), (1, 0, "Pass")])
def test_restarts_since_the_pods_began_to_serve(log, old, new, result):
    run = analysis({"restarts": 3}, {"restarts": 2}, log=log, duration="1m").run(10)
    run.old[0].restarts += old
    run.new[0].restarts += new
    assert run.finish().verdict.result == result


@pytest.mark.parametrize(("has_served", "result"), [(True, Result.FAIL), (False, Result.RUNNING)])
def test_a_restart_of_an_unready_pod_counts_only_if_it_had_served(has_served, result):
    run = analysis(new={"rate": 0, "serving": has_served, "ready": has_served}, mode=AnalysisMode.WATCH).run(
        10
    )
    new = run.new[0]
    new.restarts, new.ready, new.serving, new.readable = 1, False, False, False
    assert run.begin(run.stage, next_step(run.evidence)).verdict.result is result


def test_a_crash_is_found_in_the_log_of_a_pod_that_was_never_seen_before():
    new = Pod("new", restarts=1)
    new.record(reply("crashed"))
    assert Analysis([Pod("old")], [new], stage()).check("restarts").result is Result.FAIL


@BOTH_SOURCES
@pytest.mark.parametrize(("old_too", "result"), [(False, Result.FAIL), (True, Result.INCONCLUSIVE)])
def test_a_hang_under_traffic(log, old_too, result):
    run = analysis(log=log, duration="1m").run(50)
    run.new[0].hung, run.old[0].hung = True, old_too
    assert run.finish().verdict.result is result
    assert "without producing a token" in run.verdict.message


@pytest.mark.parametrize(("was_drained", "observed"), [(False, 0), (True, 120)])
def test_the_time_begins_again_when_a_canary_vanishes_unread(was_drained, observed):
    run = Analysis([Pod("old")], [Pod("new"), Pod("leaving")], stage()).run(100)
    run.new[1].serving = run.new[1].ready = not was_drained
    run.run(10).new.pop()
    assert run.run(10).evidence.observed_seconds == observed


def test_time_stands_still_while_a_new_pod_cannot_be_read():
    run = analysis().run(100)
    run.new[0].readable = False
    assert (run.run(100).verdict.result, run.verdict.message) == (Result.ERROR, "new cannot be reached")
    assert run.evidence.observed_seconds == 100


def test_another_try_forgets_the_failures_and_does_not_read_them_again():
    run = analysis(new={"failing": 0.5}).run(50)
    run.new[0].failing, run.new[0].restarts = 0, 1
    assert run.run(10).verdict.result is Result.FAIL
    assert run.begin(run.stage, without_target(run.evidence)).finish().verdict.result is Result.PASS


def test_evidence_stays_small_with_a_hundred_pods_and_many_adapters():
    new = [Pod(f"new-{index}", rate=0.2, node=f"node-{index}") for index in range(100)]
    run = Analysis([Pod(f"old-{index}", rate=0.2) for index in range(16)], new, stage(duration="100s"))
    for index, pod in enumerate(new):
        pod.record(model=f"adapter-{index}")
    assert len(json.dumps(run.run(15).evidence.manifest(), separators=(",", ":"))) < 20_000


def test_the_achieved_weight_leaves_synthetic_requests_out():
    run = analysis({"rate": 3, "synthetic_rate": 2}, {"rate": 1, "synthetic_rate": 2}).run(100)
    assert run.observer.observation.achieved_weight == 25


@pytest.mark.parametrize(("rate", "reports"), [(0, 1), (2, 7)])
def test_watching_reports_seldom_and_not_at_all_while_nothing_happens(rate, reports):
    run = analysis({"rate": rate}, {"rate": rate}, mode=AnalysisMode.WATCH).run(10)
    reporting = Reporting(run.evidence, run.stage)
    assert (
        sum(bool(reporting.due(run.run(10).observer.observation, run.now, 10)) for _ in range(80)) == reports
    )


@pytest.mark.parametrize(("restarts", "is_unchanged"), [(0, True), (1, False)])
def test_a_new_operator_first_hands_back_what_was_stored_unless_there_is_news(restarts, is_unchanged):
    run = analysis(mode=AnalysisMode.WATCH).run(10)
    stored, run.new[0].restarts = run.evidence, restarts
    first = Reporting(stored, run.stage).due(run.run(10).observer.observation, run.now, 10)
    assert (first.evidence == stored) == is_unchanged


def test_evidence_of_the_last_release_keeps_its_time_and_its_failures():
    def stored(refused):
        good = {"pods": 1, "requests": {"answered": 500, "finished": 500}, "interToken": {"sums": [1.0] * 10}}
        bad = good | {"requests": good["requests"] | {"refused": refused}}
        return Evidence.model_validate({"observedSeconds": 600, "stable": good, "target": bad})

    assert evaluate(stored(50), stage()).result is Result.FAIL
    run = Analysis([Pod("old")], [Pod("new")], stage(), stored(0), log=False).finish()
    assert (run.verdict.result, run.now) == (Result.PASS, 60)


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        ("format", 3, "another version"),
        ("source", "Tracing", "another version"),
        ("observedSeconds", float("inf"), "damaged"),
        ("target.clients.failed", -1, "damaged"),
        ("target.clients.requests", -5, "damaged"),
        ("target.interToken.groups", [[0, 1, 2]], "damaged"),
        ("stable.firstToken.groups", [[0.0] * 12], "damaged"),
        ("windows", [{"name": "failed", "failed": 9}], "damaged"),
    ],
)
def test_damaged_or_foreign_evidence_is_an_error_until_the_step_is_repeated(path, value, words):
    run = analysis(duration="30s", new={"rate": 4}).finish()
    assert run.verdict.result is Result.PASS
    stored = holder = run.evidence.manifest()
    *parents, name = path.split(".")
    for parent in parents:
        holder = holder[parent]
    holder[name] = value
    evidence = Evidence.model_validate(stored)
    verdict = evaluate(evidence, run.stage)
    assert (verdict.result, words in verdict.message) == (Result.ERROR, True)
    assert evaluate(next_step(evidence), run.stage).result is Result.RUNNING
