"""The state machine with the real analysis, on pods whose requests a test sets."""

import json

import pytest

from tests.cluster.deployment import serving
from tests.rollout.analysis.traffic import Analysis, Pod
from vllm_fleet.api.evidence import Evidence
from vllm_fleet.rollout.analysis import Observation


def analyzing(cluster, duration, old=None, new=None, last=({"pause": {}},), nodes=None, **rollout):
    steps = [{"weight": 50}, {"analyze": {"duration": duration}}, *last]
    chat = serving(cluster, nodes or {"a1": 8}, rollout={"steps": steps, **rollout})
    chat.edit(image="new")
    chat.until_phase("Progressing", "Analyzing")
    [monitor] = cluster.monitors
    return chat, Analysis([Pod("old", **old or {})], [Pod("new", **new or {})], monitor.stage)


def observe(cluster, chat, analysis, seconds):
    """Takes the evidence from status, as a fresh operator does, and watches for a while."""
    status = chat.run().status
    [monitor] = cluster.monitors
    so_far = (status.rollout if chat.is_rolling else status.promotion).evidence or Evidence()
    evidence = analysis.begin(monitor.stage, so_far).run(seconds).evidence
    cluster.loop.call_later(seconds, monitor.report, Observation(evidence, 50, None))
    chat.run(seconds).run()


def test_a_long_analysis_outlasts_restarts_and_the_deadline_in_a_status_of_bounded_size(cluster):
    chat, analysis = analyzing(cluster, "12h", old={"rate": 0.2}, new={"rate": 0.2})
    sizes = []

    for _ in range(12):
        observe(cluster, chat, analysis, 3600)
        assert (chat.status.reason, chat.status.rollout.achieved_weight) == ("Analyzing", 50)
        sizes.append(len(json.dumps(chat.status.manifest())))
        cluster.stop_operator()
        cluster.run(600)  # Which must not count as observed.
        cluster.start_operator()
    observe(cluster, chat, analysis, 120)

    assert chat.status.reason == "PauseStep"
    assert max(sizes) < 1.1 * sizes[0]


def test_a_slow_build_is_rolled_back_with_the_numbers_that_condemned_it(cluster):
    chat, analysis = analyzing(cluster, "10m", new={"slowdown": 1.5})

    observe(cluster, chat, analysis, 400)

    assert (chat.status.reason, chat.serving) == ("AnalysisFailed", {"old": 4})
    failed = next(check for check in chat.status.rollout.checks if check.result == "Fail")
    assert failed.stable != failed.target
    assert f"{failed.message.rstrip('.')}. " in chat.status.message


def test_no_data_is_never_a_pass(cluster):
    chat, analysis = analyzing(cluster, "1m", old={"rate": 0}, new={"rate": 0})

    observe(cluster, chat, analysis, 900)

    assert (chat.status.phase, chat.status.reason) == ("Paused", "AnalysisInconclusive")


def test_a_build_that_goes_bad_during_the_following_pause_is_still_rolled_back(cluster):
    chat, analysis = analyzing(cluster, "1m")
    observe(cluster, chat, analysis, 130)
    assert chat.status.reason == "PauseStep"

    analysis.new[0].failing = 0.3
    observe(cluster, chat, analysis, 120)

    assert chat.status.phase == "RolledBack"


def test_new_pods_that_refuse_the_clients_key_leave_traffic_until_a_retry(cluster):
    chat, analysis = analyzing(cluster, "1m", new={"failing": 1, "outcome": "unauthorized"})

    observe(cluster, chat, analysis, 20)
    assert (chat.status.reason, chat.run().serving) == ("ClientsUnauthorized", {"old": 4})

    analysis.new[0].failing = 0
    assert chat.command("retry").accepted
    observe(cluster, chat.run(), analysis, 130)
    assert (chat.status.reason, chat.serving) == ("PauseStep", {"new": 2, "old": 2})


def promoted(cluster, **settings):
    chat, analysis = analyzing(cluster, "1m", last=(), **settings)
    observe(cluster, chat, analysis, 130)
    return chat.until_phase("Healthy"), analysis


def test_a_build_that_fails_its_clients_after_the_promotion_goes_back_to_the_warm_pods(cluster):
    chat, analysis = promoted(cluster)
    warm = {pod.name for pod in chat.pods("old")}

    analysis.new[0].failing = 0.3
    observe(cluster, chat, analysis, 60)

    assert (chat.status.reason, chat.run(16).serving) == ("AnalysisFailed", {"old": 4})
    assert {pod.name for pod in chat.pods("old")} == warm


@pytest.mark.parametrize("detour", [{"placement": {"pools": ["typo"]}}, {"image": "stuck"}])
def test_the_judging_outlasts_a_spec_that_is_taken_back(cluster, detour):
    chat, analysis = promoted(cluster, nodes={"a1": 16}, maxSurge=8)
    chat.edit(**detour)
    chat.run(30).edit(image="new", placement=None)
    chat.run(30)

    analysis.new[0].failing = 0.3
    observe(cluster, chat, analysis, 60)

    assert (chat.status.reason, chat.run(16).serving) == ("AnalysisFailed", {"old": 4})


def test_it_does_not_go_back_to_a_build_that_failed_its_clients(cluster):
    chat, analysis = promoted(cluster, old={"failing": 1})

    analysis.new[0].restarts = 1
    observe(cluster, chat, analysis, 60)

    assert (chat.status.phase, chat.serving) == ("Degraded", {"new": 4})
    assert "previous revision was broken" in chat.status.message


def test_with_no_spare_gpu_it_goes_back_one_pod_at_a_time(cluster):
    chat, analysis = promoted(cluster, nodes={"a1": 4, "a2": 4})
    chat.edit(replicas=8)
    chat.run().settle()

    analysis.new[0].failing = 0.3
    observe(cluster, chat, analysis, 60)

    assert chat.until_phase("RolledBack", "AnalysisFailed").settle().serving == {"old": 8}
    since_full = chat.trace[chat.trace.index(({"new": 8}, 8)) :]
    assert min(sum(serves.values()) for serves, _ in since_full) == 7


def test_the_judging_ends_with_keep_previous(cluster):
    chat, _ = promoted(cluster, keepPrevious="5m")
    assert chat.status.promotion

    chat.run(310)

    assert (cluster.monitors, chat.status.promotion) == ([], None)


def test_a_build_that_a_person_has_forced_is_not_judged(cluster):
    chat, _ = analyzing(cluster, "1m")

    chat.command("promoteFull")

    assert cluster.monitors == []
    chat.until_phase("Healthy")
    assert cluster.monitors == []


@pytest.mark.parametrize("unread", ["monitor", "reference"])
def test_an_old_pod_is_not_replaced_in_place_before_it_has_been_read(cluster, unread):
    rollout = {"maxUnavailable": 1, "allowDowntime": True}
    with cluster.stalled(unread):
        chat = serving(cluster, {"a1": 1}, replicas=1, rollout=rollout)
        chat.edit(image="new")
        assert chat.run(100).serving == {"old": 1}

    chat.until(lambda: chat.serving == {"new": 1}, timeout=100)  # The shadow step would prolong the outage.
    assert {check.name: check.result for check in chat.status.rollout.checks}["shadow"] == "Skipped"


@pytest.mark.parametrize(
    ("released_step", "expected"), [(0, "verify"), (1, "weight 10%"), (4, "analyze for 10m")]
)
def test_a_rollout_on_the_released_default_steps_keeps_its_place(cluster, released_step, expected):
    released = [{"verify": {}}, {"weight": 10}, {"analyze": {}}, {"weight": 50}, {"analyze": {}}]
    chat = serving(cluster, {"a1": 8}, rollout={"steps": released})
    chat.edit(image="stuck")
    chat.run()
    for _ in range(released_step):
        chat.command("promote")
    started = chat.status.rollout.step_started_at

    chat.edit(rollout=None)
    rollout = chat.run(20).status.rollout

    assert (rollout.steps, rollout.step_started_at) == (6, started)
    assert f", {expected}: " in chat.status.message
