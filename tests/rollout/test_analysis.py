"""The state machine with the real analysis, on pods whose requests a test sets."""

import json
from datetime import timedelta

import pytest

from tests.rollout.analysis.traffic import Analysis, Pod
from tests.rollout.cluster import serving
from vllm_fleet.api.evidence import Evidence
from vllm_fleet.rollout.analysis import Observation
from vllm_fleet.rollout.due_checks import due_monitoring
from vllm_fleet.rollout.state import RolloutState


def monitoring(cluster):
    return due_monitoring(RolloutState(cluster._world()))


def analyzing(duration, old=None, new=None, last=({"pause": {}},), nodes=None, **rollout):
    steps = [{"weight": 50}, {"analyze": {"duration": duration}}, *last]
    cluster = serving(nodes or {"a1": 8}, rollout={"steps": steps, **rollout})
    cluster.edit(image="new")
    cluster.until_phase("Progressing", "Analyzing")
    return cluster, Analysis([Pod("old", **old or {})], [Pod("new", **new or {})], monitoring(cluster).stage)


def observe(cluster, analysis, seconds):
    """A fresh operator takes the evidence from status, and watches for a while."""
    stage, usual = monitoring(cluster).stage, cluster.observe
    evidence = (
        analysis.begin(stage, RolloutState(cluster._world()).evidence or Evidence()).run(seconds).evidence
    )
    cluster.observe = lambda due: Observation(evidence, 50, None) if due.stage == stage else usual(due)
    cluster.now += timedelta(seconds=seconds)
    cluster.reconcile()
    cluster.observe = usual


def test_a_long_analysis_outlasts_restarts_and_the_deadline_in_a_status_of_bounded_size():
    cluster, analysis = analyzing("12h", old={"rate": 0.2}, new={"rate": 0.2})
    sizes = []

    for _ in range(12):
        observe(cluster, analysis, 3600)
        assert (cluster.status.reason, cluster.status.rollout.achieved_weight) == ("Analyzing", 50)
        sizes.append(len(json.dumps(cluster.status.manifest())))
        cluster.now += timedelta(minutes=10)  # The operator is down, which must not count as observed.
    observe(cluster, analysis, 120)

    assert cluster.status.reason == "PauseStep"
    assert max(sizes) < 1.1 * sizes[0]


def test_a_slow_build_is_rolled_back_with_the_numbers_that_condemned_it():
    cluster, analysis = analyzing("10m", new={"slowdown": 1.5})

    observe(cluster, analysis, 400)

    assert (cluster.status.reason, cluster.serving) == ("AnalysisFailed", {"old": 4})
    failed = next(check for check in cluster.status.rollout.checks if check.result == "Fail")
    assert failed.stable != failed.target
    assert f"{failed.message.rstrip('.')}. " in cluster.status.message


def test_no_data_is_never_a_pass():
    cluster, analysis = analyzing("1m", old={"rate": 0}, new={"rate": 0})

    observe(cluster, analysis, 900)

    assert (cluster.status.phase, cluster.status.reason) == ("Paused", "AnalysisInconclusive")


def test_a_build_that_goes_bad_during_the_following_pause_is_still_rolled_back():
    cluster, analysis = analyzing("1m")
    observe(cluster, analysis, 130)
    assert cluster.status.reason == "PauseStep"

    analysis.new[0].failing = 0.3
    observe(cluster, analysis, 120)

    assert cluster.status.phase == "RolledBack"


def test_new_pods_that_refuse_the_clients_key_leave_traffic_until_a_retry():
    cluster, analysis = analyzing("1m", new={"failing": 1, "outcome": "unauthorized"})

    observe(cluster, analysis, 20)
    assert (cluster.status.reason, cluster.run().serving) == ("ClientsUnauthorized", {"old": 4})

    analysis.new[0].failing = 0
    assert cluster.command("retry").accepted
    observe(cluster.run(), analysis, 130)
    assert (cluster.status.reason, cluster.serving) == ("PauseStep", {"new": 2, "old": 2})


def promoted(**settings):
    cluster, analysis = analyzing("1m", last=(), **settings)
    observe(cluster, analysis, 130)
    return cluster.until_phase("Healthy"), analysis


def test_a_build_that_fails_its_clients_after_the_promotion_goes_back_to_the_warm_pods():
    cluster, analysis = promoted()
    warm = {pod.name for pod in cluster.pods("old")}

    analysis.new[0].failing = 0.3
    observe(cluster, analysis, 60)

    assert (cluster.status.reason, cluster.serving) == ("AnalysisFailed", {"old": 4})
    assert {pod.name for pod in cluster.pods("old")} == warm


@pytest.mark.parametrize("detour", [{"placement": {"pools": ["typo"]}}, {"image": "stuck"}])
def test_the_judging_outlasts_a_spec_that_is_taken_back(detour):
    cluster, analysis = promoted(nodes={"a1": 16}, maxSurge=8)
    cluster.edit(**detour)
    cluster.run(3).edit(image="new", placement={})
    cluster.run(3)

    analysis.new[0].failing = 0.3
    observe(cluster, analysis, 60)

    assert (cluster.status.reason, cluster.serving) == ("AnalysisFailed", {"old": 4})


def test_it_does_not_go_back_to_a_build_that_failed_its_clients():
    cluster, analysis = promoted(old={"failing": 1})

    analysis.new[0].restarts = 1
    observe(cluster, analysis, 60)

    assert (cluster.status.phase, cluster.serving) == ("Degraded", {"new": 4})
    assert "previous revision was broken" in cluster.status.message


def test_with_no_way_back_it_is_degraded_and_keeps_serving():
    cluster, analysis = promoted(nodes={"a1": 4, "a2": 4})
    cluster.edit(replicas=8)
    cluster.run().settle()

    analysis.new[0].failing = 0.3
    observe(cluster, analysis, 60)

    assert (cluster.status.phase, cluster.status.reason, cluster.serving) == (
        "Degraded",
        "AnalysisFailed",
        {"new": 8},
    )
    assert "cannot be rolled back" in cluster.status.message


def test_the_judging_ends_with_keep_previous():
    cluster, _ = promoted(keepPrevious="5m")
    assert cluster.status.promotion

    cluster.run(31)

    assert (monitoring(cluster), cluster.status.promotion) == (None, None)


def test_a_build_that_a_person_has_forced_is_not_judged():
    cluster, _ = analyzing("1m")

    cluster.command("promoteFull")

    assert monitoring(cluster) is None
    assert monitoring(cluster.until_phase("Healthy")) is None


@pytest.mark.parametrize("unread", [{"observation": None}, {"is_recording_reference": True}])
def test_an_old_pod_is_not_replaced_in_place_before_it_has_been_read(unread):
    rollout = {"maxUnavailable": 1, "allowDowntime": True}
    cluster = serving({"a1": 1}, replicas=1, rollout=rollout)
    cluster.overrides |= unread

    cluster.edit(image="new")
    assert cluster.run(10).serving == {"old": 1}

    cluster.overrides.clear()
    cluster.until(
        lambda: cluster.serving == {"new": 1}, ticks=10
    )  # The shadow step would prolong the outage.
    assert {check.name: check.result for check in cluster.status.rollout.checks}["shadow"] == "Skipped"


@pytest.mark.parametrize(
    ("released_step", "expected"), [(0, "verify"), (1, "weight 10%"), (4, "analyze for 10m")]
)
def test_a_rollout_on_the_released_default_steps_keeps_its_place(released_step, expected):
    released = [{"verify": {}}, {"weight": 10}, {"analyze": {}}, {"weight": 50}, {"analyze": {}}]
    cluster = serving({"a1": 8}, rollout={"steps": released})
    cluster.edit(image="stuck")
    cluster.run()
    for _ in range(released_step):
        cluster.command("promote")
    started = cluster.status.rollout.step_started_at

    cluster.edit(rollout={})
    rollout = cluster.run(2).status.rollout

    assert (rollout.steps, rollout.step_started_at) == (6, started)
    assert f", {expected}: " in cluster.status.message
