import pytest

from tests.rollout.cluster import STEPS, TICK, Cluster, serving
from vllm_fleet.api.checks import Check, Result
from vllm_fleet.api.commands import COMMAND_ANNOTATION
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.status import Status
from vllm_fleet.manifests.warmup import Prefetch

ROOMY = {"a1": 8, "a2": 8}


def at_the_pause(nodes=ROOMY, **fields):
    """Half of the traffic is on `new`, and the rollout waits for a person."""
    cluster = serving(nodes, **fields)
    cluster.edit(image="new")
    return cluster.until(lambda: cluster.status.rollout.step == 4)


def outcomes(cluster):
    return [(entry.image, entry.outcome) for entry in cluster.status.history]


def names(pods):
    return {pod.name for pod in pods}


def test_the_first_install_skips_the_steps():
    cluster = Cluster(ROOMY, rollout={"steps": STEPS, "paused": True}).run(4)

    assert (cluster.status.phase, cluster.serving) == ("Healthy", {"old": 4})


def test_a_rollout_walks_its_steps_with_the_old_revision_whole():
    cluster = at_the_pause()

    assert cluster.status.phase == "Paused"
    assert (cluster.status.rollout.weight, cluster.serving) == (50, {"new": 2, "old": 2})
    assert len(cluster.pods("old")) == 4
    assert {"new": 1, "old": 3} in [serves for serves, _ in cluster.trace]
    canaries = names(cluster.pods("new"))

    assert cluster.command("promote").accepted
    cluster.until_phase("Healthy")

    assert cluster.serving == {"new": 4}
    assert canaries < names(cluster.pods("new"))
    assert outcomes(cluster) == [("old", "Promoted"), ("new", "Promoted")]


def test_a_timed_pause_asks_to_be_woken_when_it_ends():
    cluster = serving(ROOMY)
    cluster.edit(image="new")
    cluster.until(lambda: cluster.status.rollout.step == 2)

    assert cluster.decision.wake_at - cluster.status.rollout.step_started_at == 6 * TICK


@pytest.mark.parametrize(
    ("image", "reason", "evidence"),
    [
        ("crash", "PodCrashed", "exited with code 1"),
        ("garbage", "VerificationFailed", "9.9"),
        ("stuck", "ProgressDeadlineExceeded", "0 of 1 new pods"),
    ],
)
def test_a_bad_build_is_rolled_back_by_itself_and_never_serves(image, reason, evidence):
    cluster = serving(ROOMY, rollout={"steps": STEPS, "progressDeadline": "5m"})

    cluster.edit(image=image)
    cluster.until_phase("RolledBack", reason).run(40)

    assert cluster.status.phase == "RolledBack"
    assert evidence in cluster.status.message
    assert all(serves == {"old": 4} for serves, _ in cluster.trace)
    assert len(cluster.replica_sets) == 1
    assert outcomes(cluster)[1:] == [(image, "RolledBack")]


def test_a_rolled_back_spec_is_tried_again_only_on_retry_or_a_new_spec():
    cluster = serving(ROOMY)
    cluster.edit(image="garbage")
    cluster.until_phase("RolledBack")

    cluster.edit(replicas=5)
    assert cluster.settle().serving == {"old": 5}
    assert cluster.command("retry").accepted
    assert cluster.status.phase == "Progressing"
    cluster.until_phase("RolledBack").edit(image="old")
    cluster.until_phase("Healthy").edit(image="garbage")
    cluster.until_phase("RolledBack")

    assert outcomes(cluster)[1:] == [("garbage", "RolledBack")] * 3


def test_a_new_spec_in_mid_rollout_returns_traffic_and_starts_over():
    cluster = at_the_pause()

    cluster.edit(image="newer")
    cluster.run()

    assert (cluster.serving, cluster.status.rollout.step) == ({"old": 4}, 0)
    assert outcomes(cluster)[1:] == [("new", "Superseded")]


def test_a_revert_in_mid_rollout_starts_no_canary():
    cluster = at_the_pause()
    old = names(cluster.pods("old"))

    cluster.edit(image="old")
    cluster.run()

    assert (cluster.status.phase, cluster.serving) == ("Healthy", {"old": 4})
    assert names(cluster.pods()) == old


@pytest.mark.parametrize(
    "spoil",
    [
        lambda cluster: cluster.edit(placement={"pools": ["nowhere"]}),
        lambda cluster: cluster.overrides.update(
            wanted=None, obstacle=Finding(code="Typo", message="", fix="")
        ),
    ],
)
def test_a_spec_that_cannot_start_freezes_the_rollout_under_way(spoil):
    cluster = at_the_pause()
    pods = cluster.pods()

    spoil(cluster)
    cluster.run(20)

    assert (cluster.status.phase, cluster.pods()) == ("Blocked", pods)


@pytest.mark.parametrize(("replicas", "half"), [(8, 4), (2, 1)])
def test_a_scale_in_mid_rollout_keeps_the_weight(replicas, half):
    cluster = at_the_pause()

    cluster.edit(replicas=replicas)
    cluster.run().settle()

    assert (cluster.serving, cluster.status.rollout.step) == ({"new": half, "old": half}, 4)
    assert len(cluster.pods("old")) == replicas


def test_at_zero_replicas_an_untested_build_is_not_promoted():
    cluster = serving(ROOMY)

    cluster.edit(image="garbage", replicas=0)
    cluster.run(20)
    assert (cluster.status.phase, cluster.status.reason) == ("Paused", "NoReplicas")

    cluster.edit(replicas=2)
    assert cluster.until_phase("RolledBack").settle().serving == {"old": 2}


def test_back_from_zero_a_rollout_resumes_its_step():
    cluster = at_the_pause()
    before = (cluster.status.rollout.weight, cluster.serving)
    replicas = cluster.fields["replicas"]

    cluster.edit(replicas=0)
    assert cluster.run(40).pods() == []
    cluster.edit(replicas=replicas)
    cluster.run(40)

    assert (cluster.status.rollout.weight, cluster.serving) == before


def test_a_lost_canary_hands_its_traffic_back_until_it_is_replaced():
    cluster = at_the_pause()

    cluster.delete_pod(cluster.pods("new")[0])
    cluster.run()
    assert (cluster.status.rollout.weight, cluster.serving) == (25, {"new": 1, "old": 3})

    assert cluster.settle().serving == {"new": 2, "old": 2}


def test_when_the_old_pool_is_lost_the_canary_takes_over():
    cluster = serving({"a1": 4, "b1": 4}, placement={"pools": ["a"]})
    cluster.edit(placement={"pools": ["b"]}, image="new")
    cluster.until(lambda: cluster.status.rollout.step == 4)

    cluster.lose_node("a1")
    cluster.run()
    assert (cluster.status.phase, cluster.status.rollout.weight) == ("Degraded", 100)

    assert cluster.settle().serving == {"new": 4}


def test_when_the_new_pool_is_lost_the_rollout_waits_without_a_deadline():
    cluster = serving({"a1": 4, "b1": 4}, placement={"pools": ["a"]})
    cluster.edit(placement={"pools": ["b"]}, image="new")
    cluster.until(lambda: cluster.status.rollout.step == 3)

    cluster.lose_node("b1")
    cluster.run(300)
    assert (cluster.status.phase, cluster.serving) == ("Blocked", {"old": 4})

    cluster.nodes["b2"] = 4
    cluster.until(lambda: cluster.status.rollout.step == 4)


def test_an_unverified_pod_gets_no_traffic_even_when_old_ones_are_lost():
    cluster = serving(ROOMY, rollout={"steps": [{"verify": {}}, {"pause": {}}]})
    cluster.edit(image="new")
    cluster.until_phase("Paused")

    for pod in cluster.pods("old"):
        cluster.delete_pod(pod)
    cluster.run()

    assert (cluster.status.phase, cluster.serving) == ("Degraded", {})


def test_pause_stops_the_deadline_and_promote_resumes_the_same_step():
    cluster = serving(ROOMY, rollout={"steps": STEPS, "progressDeadline": "2m"})
    cluster.edit(image="stuck")
    cluster.run(6)

    assert cluster.command("pause").accepted
    assert cluster.run(50).status.phase == "Paused"
    assert cluster.command("promote").message == "Resumed."

    assert (cluster.run(5).status.phase, cluster.status.rollout.step) == ("Progressing", 0)
    assert cluster.run(2).status.phase == "RolledBack"


def test_a_paused_spec_starts_nothing_and_refuses_promote():
    cluster = serving(ROOMY)

    cluster.edit(image="new", rollout={"steps": STEPS, "paused": True})
    cluster.run(10)

    assert (cluster.status.phase, cluster.pods("new")) == ("Paused", [])
    assert "spec.rollout.paused" in cluster.command("promote").message


def test_a_command_for_another_revision_or_a_malformed_one_is_refused():
    cluster = at_the_pause()

    assert not cluster.command("abort", revision="0123456789").accepted
    cluster.annotations = {COMMAND_ANNOTATION: "abort"}

    assert "must be JSON" in cluster.run().status.last_command.message
    assert cluster.status.phase == "Paused"


def test_edited_steps_apply_from_the_first_one_that_changed():
    cluster = at_the_pause()

    cluster.edit_rollout(steps=[*STEPS, {"weight": 75}])
    assert (cluster.run().status.rollout.step, cluster.status.rollout.steps) == (4, 6)

    cluster.edit_rollout(steps=[STEPS[0], {"weight": 10}, {"pause": {}}])
    assert (cluster.run().status.rollout.step, cluster.status.rollout.weight) == (2, 10)


def promoted(**rollout):
    cluster = serving(ROOMY, rollout={"steps": STEPS, **rollout})
    old = names(cluster.pods())
    cluster.edit(image="new")
    cluster.run().command("promoteFull")
    return cluster.until_phase("Healthy"), old


@pytest.mark.parametrize(
    ("go_back", "phase"),
    [
        (lambda cluster: cluster.command("abort"), "RolledBack"),
        (lambda cluster: [cluster.crash(pod) for pod in cluster.pods("new")[:2]], "RolledBack"),
        (lambda cluster: cluster.edit(image="old"), "Healthy"),
    ],
)
def test_going_back_is_instant_while_the_previous_revision_is_warm(go_back, phase):
    cluster, old = promoted()

    go_back(cluster)
    cluster.reconcile()

    assert (cluster.status.phase, cluster.serving) == (phase, {"old": 4})
    assert names(cluster.pods("old")) == old


def test_one_crashing_pod_after_a_promotion_is_only_degraded():
    cluster, _ = promoted()

    cluster.crash(cluster.pods("new")[0])

    assert (cluster.run().status.phase, cluster.serving) == ("Degraded", {"new": 3})


def test_warm_pods_go_when_keep_previous_ends_and_undo_then_skips_the_steps():
    cluster, _ = promoted(keepPrevious="2m")
    first = cluster.status.previous.revision
    assert cluster.decision.wake_at == cluster.status.history[-1].finished_at + 12 * TICK

    cluster.run(20)
    assert (cluster.pods("old"), cluster.status.previous) == ([], None)
    assert "undo" in cluster.command("abort").message

    cluster.edit(image="old")
    cluster.command("undo", revision=first)
    assert cluster.until_phase("Healthy").serving == {"old": 4}


def test_a_check_that_cannot_be_made_holds_and_an_inconclusive_one_pauses():
    cluster = serving(ROOMY, rollout={"steps": STEPS, "progressDeadline": "2m"})
    cluster.edit(image="new")
    cluster.overrides["verification"] = [Check(name="smoke", result=Result.ERROR, message="Unreachable.")]

    cluster.run(60)
    assert (cluster.status.phase, cluster.serving) == ("Blocked", {"old": 4})
    assert "Unreachable." in cluster.status.message
    assert cluster.command("retry").message == "Repeating the step: verify."

    cluster.overrides["verification"] = [Check(name="smoke", result=Result.INCONCLUSIVE)]
    assert cluster.run().status.reason == "VerificationInconclusive"
    cluster.overrides.clear()
    assert cluster.run().status.phase == "Paused"
    cluster.command("retry")
    assert cluster.status.rollout.step > 0


@pytest.mark.parametrize(("failed", "result"), [(False, Result.PASS), (True, Result.WARN)])
def test_weights_are_fetched_before_a_new_pod_holds_a_gpu(failed, result):
    cluster = serving({"a1": 4, "b1": 8, "b2": 8}, placement={"pools": ["a"]})
    cluster.edit(image="new", placement={"pools": ["b"]}, model={"name": "m", "cache": {"hostPath": "/m"}})

    cluster.run(10)
    assert (cluster.decision.prefetch_nodes, cluster.pods("new")) == (("b1", "b2"), [])

    cluster.prefetches = (Prefetch("b1", finished=True), Prefetch("b2", finished=True, failed=failed))
    assert len(cluster.run().pods("new")) == 1
    assert cluster.status.rollout.checks[0].result is result


def test_pods_keep_serving_when_status_is_lost():
    cluster = serving(ROOMY)
    pods = cluster.pods()

    cluster.status = Status()
    cluster.edit(placement={"pools": ["nowhere"]})
    cluster.run(10)

    assert (cluster.status.phase, cluster.pods()) == ("Blocked", pods)


def test_history_is_bounded_and_keeps_what_undo_needs():
    cluster, _ = promoted()

    for attempt in range(12):
        cluster.edit(image=f"crash-{attempt}")
        cluster.until_phase("RolledBack")

    assert len(cluster.status.history) == 10
    assert outcomes(cluster)[:2] == [("old", "Promoted"), ("new", "Promoted")]


def test_a_rollback_whose_old_revision_has_been_deleted_is_degraded():
    cluster = serving(ROOMY)
    cluster.edit(image="crash")
    cluster.until_phase("RolledBack").settle()

    cluster.lives.clear()
    cluster.replica_sets.clear()
    cluster.status = cluster.status.model_copy(update={"stable": None})

    assert cluster.run().status.phase == "Degraded"


def test_an_undo_that_has_to_wait_still_skips_the_steps():
    cluster, _ = promoted(keepPrevious="0s")
    first = cluster.status.history[0].revision
    cluster.run(5).edit(image="old", rollout={"steps": STEPS, "paused": True})
    assert cluster.command("undo", revision=first).accepted

    cluster.run(3).edit_rollout(paused=False)

    assert cluster.until_phase("Healthy").serving == {"old": 4}
    assert cluster.status.returning_to is None
