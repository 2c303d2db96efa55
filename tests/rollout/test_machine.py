from datetime import timedelta

import pytest

from tests.cluster.deployment import STEPS, Deployment, serving
from tests.cluster.objects import name_of
from tests.cluster.scripted import NOTICE_SECONDS
from tests.cluster.scripted_kubelet import BAD_FLAG
from tests.rollout.test_overlap import PROPAGATION
from vllm_fleet.api.checks import Check, Result
from vllm_fleet.api.commands import COMMAND_ANNOTATION

ROOMY = {"a1": 8, "a2": 8}


def at_the_pause(cluster, nodes=ROOMY, **fields):
    """Half of the traffic is on `new`, and the rollout waits for a person."""
    chat = serving(cluster, nodes, **fields)
    chat.edit(image="new")
    return chat.until_step(4).run(PROPAGATION)


def outcomes(chat):
    return [(entry.image, entry.outcome) for entry in chat.status.history]


def names(pods):
    return {pod.name for pod in pods}


def test_the_first_install_skips_the_steps(cluster):
    cluster.add_nodes(ROOMY)

    chat = Deployment(cluster, rollout={"steps": STEPS, "paused": True}).run(40)

    assert (chat.status.phase, chat.serving) == ("Healthy", {"old": 4})


def test_a_rollout_walks_its_steps_with_the_old_revision_whole(cluster):
    chat = at_the_pause(cluster)

    assert chat.status.phase == "Paused"
    assert (chat.status.rollout.weight, chat.serving) == (50, {"new": 2, "old": 2})
    assert len(chat.pods("old")) == 4
    assert {"new": 1, "old": 3} in [serves for serves, _ in chat.trace]
    canaries = names(chat.pods("new"))

    assert chat.command("promote").accepted
    chat.until_phase("Healthy")

    assert chat.serving == {"new": 4}
    assert canaries < names(chat.pods("new"))
    assert outcomes(chat) == [("old", "Promoted"), ("new", "Promoted")]


def test_a_timed_pause_asks_to_be_woken_when_it_ends(cluster):
    chat = serving(cluster, ROOMY)
    chat.edit(image="new")
    started = chat.until_step(2).status.rollout.step_started_at

    ended = chat.until_step(3).status.rollout.step_started_at

    assert (ended - started).total_seconds() == pytest.approx(60, abs=0.01)


@pytest.mark.parametrize(
    ("image", "reason", "evidence"),
    [
        ("crash", "PodCrashed", "exited with code 1"),
        ("garbage", "VerificationFailed", "9.9"),
        ("stuck", "ProgressDeadlineExceeded", "0 of 1 new pods"),
    ],
)
def test_a_bad_build_is_rolled_back_by_itself_and_never_serves(cluster, image, reason, evidence):
    chat = serving(cluster, ROOMY, rollout={"steps": STEPS, "progressDeadline": "5m"})

    chat.edit(image=image)
    chat.until_phase("RolledBack", reason).run(400)

    assert chat.status.phase == "RolledBack"
    assert evidence in chat.status.message
    assert all(serves == {"old": 4} for serves, _ in chat.trace)
    assert len(chat.children("ReplicaSet")) == 1
    assert outcomes(chat)[1:] == [(image, "RolledBack")]


def test_a_rolled_back_spec_is_tried_again_only_on_retry_or_a_new_spec(cluster):
    chat = serving(cluster, ROOMY)
    chat.edit(image="garbage")
    chat.until_phase("RolledBack")

    chat.edit(replicas=5)
    assert chat.settle().serving == {"old": 5}
    assert chat.command("retry").accepted
    assert chat.status.phase == "Progressing"
    chat.until_phase("RolledBack").edit(image="old")
    chat.until_phase("Healthy").edit(image="garbage")
    chat.until_phase("RolledBack")

    assert outcomes(chat)[1:] == [("garbage", "RolledBack")] * 3


def test_a_new_spec_in_mid_rollout_returns_traffic_and_starts_over(cluster):
    chat = at_the_pause(cluster)

    chat.edit(image="newer")
    chat.run(PROPAGATION + 1)

    assert (chat.serving, chat.status.rollout.step) == ({"old": 4}, 0)
    assert outcomes(chat)[1:] == [("new", "Superseded")]


def test_a_revert_in_mid_rollout_starts_no_canary(cluster):
    chat = at_the_pause(cluster)
    old = names(chat.pods("old"))

    chat.edit(image="old")
    chat.run(PROPAGATION + 1)

    assert (chat.status.phase, chat.serving) == ("Healthy", {"old": 4})
    assert names(chat.pods()) == old


@pytest.mark.parametrize(
    "spoil",
    [
        lambda chat: chat.edit(placement={"pools": ["nowhere"]}),
        lambda chat: chat.edit(image="missing"),
    ],
)
def test_a_spec_that_cannot_start_freezes_the_rollout_under_way(cluster, spoil):
    chat = at_the_pause(cluster)
    pods = chat.pods()

    spoil(chat)
    chat.run(200)

    assert (chat.status.phase, chat.pods()) == ("Blocked", pods)


@pytest.mark.parametrize(("replicas", "half"), [(8, 4), (2, 1)])
def test_a_scale_in_mid_rollout_keeps_the_weight(cluster, replicas, half):
    chat = at_the_pause(cluster)

    chat.edit(replicas=replicas)
    chat.run().settle()

    assert (chat.serving, chat.status.rollout.step) == ({"new": half, "old": half}, 4)
    assert len(chat.pods("old")) == replicas


def test_at_zero_replicas_an_untested_build_is_not_promoted(cluster):
    chat = serving(cluster, ROOMY)

    chat.edit(image="garbage", replicas=0)
    chat.run(200)
    assert (chat.status.phase, chat.status.reason) == ("Paused", "NoReplicas")

    chat.edit(replicas=2)
    assert chat.until_phase("RolledBack").settle().serving == {"old": 2}


def test_back_from_zero_a_rollout_resumes_its_step(cluster):
    chat = at_the_pause(cluster)
    before = (chat.status.rollout.weight, chat.serving)
    replicas = chat.fields["replicas"]

    chat.edit(replicas=0)
    assert chat.run(400).pods() == []
    chat.edit(replicas=replicas)
    chat.run(400)

    assert (chat.status.rollout.weight, chat.serving) == before


def test_a_lost_canary_hands_its_traffic_back_until_it_is_replaced(cluster):
    chat = at_the_pause(cluster)

    chat.delete_pod(chat.pods("new")[0])
    chat.run()
    assert (chat.status.rollout.weight, chat.serving) == (25, {"new": 1, "old": 3})

    assert chat.settle().serving == {"new": 2, "old": 2}


def test_when_the_old_pool_is_lost_the_canary_takes_over(cluster):
    chat = serving(cluster, {"a1": 4, "b1": 4}, placement={"pools": ["a"]})
    chat.edit(placement={"pools": ["b"]}, image="new")
    chat.until_step(4)

    cluster.delete_node("a1")
    chat.run()
    assert (chat.status.phase, chat.status.rollout.weight) == ("Degraded", 100)

    assert chat.settle().serving == {"new": 4}


def test_when_the_new_pool_is_lost_the_rollout_waits_without_a_deadline(cluster):
    chat = serving(cluster, {"a1": 4, "b1": 4}, placement={"pools": ["a"]})
    chat.edit(placement={"pools": ["b"]}, image="new")
    chat.until_step(3)

    cluster.delete_node("b1")
    chat.run(3000)
    assert (chat.status.phase, chat.serving) == ("Blocked", {"old": 4})

    cluster.add_nodes({"b2": 4})
    chat.until_step(4)


def test_an_unverified_pod_gets_no_traffic_even_when_old_ones_are_lost(cluster):
    chat = serving(cluster, ROOMY, rollout={"steps": [{"verify": {}}, {"pause": {}}]})
    chat.edit(image="new")
    chat.until_phase("Paused")

    for pod in chat.pods("old"):
        chat.delete_pod(pod)
    chat.run()

    assert (chat.status.phase, chat.serving) == ("Degraded", {})


def test_pause_stops_the_deadline_and_promote_resumes_the_same_step(cluster):
    chat = serving(cluster, ROOMY, rollout={"steps": STEPS, "progressDeadline": "2m"})
    chat.edit(image="stuck")
    chat.run(60)

    assert chat.command("pause").accepted
    assert chat.run(500).status.phase == "Paused"
    assert chat.command("promote").message == "Resumed."

    assert (chat.run(50).status.phase, chat.status.rollout.step) == ("Progressing", 0)
    assert "No progress for 2m" in chat.run(20).status.learned[0].evidence


def test_a_paused_spec_starts_nothing_and_refuses_promote(cluster):
    chat = serving(cluster, ROOMY)

    chat.edit(image="new", rollout={"steps": STEPS, "paused": True})
    chat.run(100)

    assert (chat.status.phase, chat.pods("new")) == ("Paused", [])
    assert "spec.rollout.paused" in chat.command("promote").message


def test_a_command_for_another_revision_or_a_malformed_one_is_refused(cluster):
    chat = at_the_pause(cluster)

    assert not chat.command("abort", revision="0123456789").accepted
    chat.edit_metadata(annotations={COMMAND_ANNOTATION: "abort"})

    assert "must be JSON" in chat.run().status.last_command.message
    assert chat.status.phase == "Paused"


def test_edited_steps_apply_from_the_first_one_that_changed(cluster):
    chat = at_the_pause(cluster)

    chat.edit_rollout(steps=[*STEPS, {"weight": 75}])
    assert (chat.run().status.rollout.step, chat.status.rollout.steps) == (4, 6)

    chat.edit_rollout(steps=[STEPS[0], {"weight": 10}, {"pause": {}}])
    assert (chat.run().status.rollout.step, chat.status.rollout.weight) == (2, 10)


def promoted(cluster, **rollout):
    chat = serving(cluster, ROOMY, rollout={"steps": STEPS, **rollout})
    old = names(chat.pods())
    chat.edit(image="new")
    chat.run().command("promoteFull")
    return chat.until_phase("Healthy"), old


@pytest.mark.parametrize(
    ("go_back", "phase"),
    [
        (lambda chat: chat.command("abort"), "RolledBack"),
        (lambda chat: [chat.crash(pod) for pod in chat.pods("new")[:2]], "RolledBack"),
        (lambda chat: chat.edit(image="old"), "Healthy"),
    ],
)
def test_going_back_is_instant_while_the_previous_revision_is_warm(cluster, go_back, phase):
    chat, old = promoted(cluster)

    go_back(chat)
    assert chat.run().serving["old"] == 4
    chat.run(PROPAGATION)

    assert (chat.status.phase, chat.serving) == (phase, {"old": 4})
    assert names(chat.pods("old")) == old


def test_one_crashing_pod_after_a_promotion_is_only_degraded(cluster):
    chat, _ = promoted(cluster)

    chat.crash(chat.pods("new")[0])

    assert (chat.run().status.phase, chat.serving) == ("Degraded", {"new": 3})


def test_warm_pods_go_when_keep_previous_ends_and_undo_then_skips_the_steps(cluster):
    chat, _ = promoted(cluster, keepPrevious="2m")
    first = chat.status.previous.revision
    expiry = chat.status.history[-1].finished_at + timedelta(minutes=2)
    assert len(chat.run(expiry.timestamp() - cluster.loop.unix_time() - 0.5).pods("old")) == 4

    chat.run()
    assert (chat.pods("old"), chat.status.previous) == ([], None)
    assert "undo" in chat.command("abort").message

    chat.edit(image="old")
    chat.command("undo", revision=first)
    assert chat.until_phase("Healthy").serving == {"old": 4}


def test_a_check_that_cannot_be_made_holds_and_an_inconclusive_one_pauses(cluster):
    chat = serving(cluster, ROOMY, rollout={"steps": STEPS, "progressDeadline": "2m"})
    chat.edit(image="new")
    usual = cluster.verify
    cluster.verify = lambda _: Check(name="smoke", result=Result.ERROR, message="Unreachable.")

    chat.run(600)
    assert (chat.status.phase, chat.serving) == ("Blocked", {"old": 4})
    assert "Unreachable." in chat.status.message
    assert chat.command("retry").message == "Repeating the step: verify."

    cluster.verify = lambda _: Check(name="smoke", result=Result.INCONCLUSIVE)
    assert chat.run(10).status.reason == "VerificationInconclusive"
    cluster.verify = usual
    assert chat.run(10).status.phase == "Paused"
    chat.command("retry")
    assert chat.run(10).status.rollout.step > 0


@pytest.mark.parametrize(("failed", "result"), [(False, Result.PASS), (True, Result.WARN)])
def test_weights_are_fetched_before_a_new_pod_holds_a_gpu(cluster, failed, result):
    chat = serving(cluster, {"a1": 4, "b1": 8, "b2": 8}, placement={"pools": ["a"]})
    chat.edit(image="new", placement={"pools": ["b"]}, model={"name": "m", "cache": {"hostPath": "/m"}})

    chat.run(100)
    jobs = {job["metadata"]["annotations"]["vllmfleet.io/node"]: job for job in chat.children("Job")}
    assert (sorted(jobs), chat.pods("new")) == (["b1", "b2"], [])

    for node, end in (("b1", "Complete"), ("b2", "Failed" if failed else "Complete")):
        cluster.api.replace_status(jobs[node] | {"status": {"conditions": [{"type": end, "status": "True"}]}})
    assert len(chat.run().pods("new")) == 1
    assert chat.status.rollout.checks[0].result is result


def test_pods_keep_serving_when_status_is_lost(cluster):
    chat = serving(cluster, ROOMY)
    pods = chat.pods()

    cluster.api.replace_status(chat.get() | {"status": {}})
    chat.edit(placement={"pools": ["nowhere"]})
    chat.run(100)

    assert (chat.status.phase, chat.pods()) == ("Blocked", pods)


def test_history_is_bounded_and_keeps_what_undo_needs(cluster):
    chat, _ = promoted(cluster)
    cluster.kubelet.crash_log = BAD_FLAG

    for attempt in range(12):
        chat.edit(image=f"crash-{attempt}")
        chat.until_phase("RolledBack")

    assert len(chat.status.history) == 10
    assert outcomes(chat)[:2] == [("old", "Promoted"), ("new", "Promoted")]


def test_a_rollback_whose_old_revision_has_been_deleted_is_degraded(cluster):
    chat = serving(cluster, ROOMY)
    chat.edit(image="crash")
    chat.until_phase("RolledBack").settle()

    for pod in chat.pods():
        chat.delete_pod(pod)
    for replica_set in chat.children("ReplicaSet"):
        cluster.api.delete("ReplicaSet", name_of(replica_set), chat.namespace)
    cluster.api.patch("VLLMDeployment", chat.name, chat.namespace, {"status": {"stable": None}})

    assert chat.run().status.phase == "Degraded"


def test_an_undo_that_has_to_wait_still_skips_the_steps(cluster):
    chat, _ = promoted(cluster, keepPrevious="0s")
    first = chat.status.history[0].revision
    chat.run(50).edit(image="old", rollout={"steps": STEPS, "paused": True})
    assert chat.command("undo", revision=first).accepted

    chat.run(30).edit_rollout(paused=False)

    assert chat.until_phase("Healthy").serving == {"old": 4}
    assert chat.status.returning_to is None


def test_a_recreated_deployment_waits_quietly_for_the_garbage_collector(cluster):
    chat = serving(cluster, ROOMY, replicas=1)
    cluster.kubernetes.collects_garbage = False
    chat.delete()

    chat = Deployment(cluster, replicas=1).run()
    assert chat.status.reason == "ServiceConflict"
    cluster.assert_idle()

    cluster.excuse_loss_of(chat.children("Pod"), NOTICE_SECONDS)
    cluster.kubernetes.collects_garbage = True
    cluster.kubernetes.wake()
    assert chat.until_phase("Healthy").serving == {"old": 1}
