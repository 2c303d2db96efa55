"""The state machine with the real judge, on pods whose metrics a test sets."""

import json
from datetime import timedelta

from tests.rollout.analysis.traffic import Analysis, Pod
from tests.rollout.cluster import serving
from vllm_fleet.api.evidence import Evidence
from vllm_fleet.rollout.analysis import Observation


def analyzing(duration, old=None, new=None):
    steps = [{"weight": 50}, {"analyze": {"duration": duration}}, {"pause": {}}]
    cluster = serving({"a1": 8}, rollout={"steps": steps})
    cluster.edit(image="new")
    cluster.until_phase("Progressing", "Analyzing")
    return cluster, Analysis([Pod("old", **old or {})], [Pod("new", **new or {})], duration=duration)


def observe(cluster, analysis, seconds):
    """A fresh operator takes the evidence from status, and watches for a while."""
    analysis.restart_operator(cluster.status.rollout.evidence or Evidence())
    observation = Observation(analysis.run(seconds).evidence, achieved_weight=50, error=None)
    cluster.observe = lambda probe: observation
    cluster.now += timedelta(seconds=seconds)
    cluster.reconcile()


def test_a_72_hour_analysis_outlasts_restarts_and_the_deadline_in_a_status_of_bounded_size():
    cluster, analysis = analyzing("72h")
    sizes = []

    for _ in range(72):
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

    observe(cluster, analysis, 200)

    assert (cluster.status.phase, cluster.status.reason) == ("Paused", "AnalysisInconclusive")


def test_a_build_that_goes_bad_during_the_following_pause_is_still_rolled_back():
    cluster, analysis = analyzing("1m")
    observe(cluster, analysis, 130)
    assert cluster.status.reason == "PauseStep"

    analysis.new[0].refusing = 0.3
    observe(cluster, analysis, 120)

    assert cluster.status.phase == "RolledBack"
