"""One node's fault is not the build's."""

import pytest

from tests.cluster import scripted_kubelet
from tests.cluster.deployment import Deployment, serving
from vllm_fleet.api.checks import Check, Result

ERROR_802 = "RuntimeError: Unexpected error from cudaGetDeviceCount(). Error 802: system not yet initialized"
STEPS = [{"verify": {}}, {"weight": 50}]


def slow_on_x(pod):
    node = pod["spec"]["nodeName"]
    if "x" not in node:
        return Check(name="benchmarkThroughput", result=Result.PASS)
    return Check(name="benchmarkThroughput", result=Result.FAIL, message="It is slow.", node=node)


def add_nodes(cluster, nodes):
    """All in one pool."""
    for name, gpus in nodes.items():
        cluster.add_node(name, "gpu", gpus=gpus)


def upgrading(cluster, nodes, error=None, replicas=1):
    """On a node with x in its name, the image `new` dies with `error`, or without one is found slow.

    The scheduler picks the node with the most free GPUs.
    """
    add_nodes(cluster, {"o": replicas})
    chat = serving(cluster, {}, replicas=replicas, rollout={"steps": STEPS})
    add_nodes(cluster, nodes)
    cluster.verify = slow_on_x
    cluster.kubelet.fail_on("new", "x", error)
    chat.edit(image="new")
    return chat.run()


def nodes_of(chat, image):
    return sorted(pod.node for pod in chat.pods(image))


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (ERROR_802, "FabricManagerNotReady"),
        ("CUDA error: uncorrectable ECC error encountered", "GPUHardwareFault"),
        ("RuntimeError: No CUDA GPUs are available", "NoGPUVisible"),
        ("Segmentation fault", "PodCrashed"),
        (None, "NodeSuspected"),
    ],
)
def test_a_build_that_fails_on_one_node_is_promoted_on_another(cluster, error, cause):
    chat = upgrading(cluster, {"x": 8, "good": 1}, error).until_phase("Healthy")

    assert nodes_of(chat, "new") == ["good"]
    assert [(exclusion.node, exclusion.cause) for exclusion in chat.status.learned] == [("x", cause)]
    assert all(sum(serves.values()) >= 1 for serves, _ in chat.trace)


@pytest.mark.parametrize(
    ("error", "reason"), [("Segmentation fault", "PodCrashed"), (None, "VerificationFailed")]
)
def test_a_build_that_fails_on_a_second_node_is_rolled_back_and_both_are_named(cluster, error, reason):
    chat = upgrading(cluster, {"x1": 8, "x2": 4, "good": 1}, error).until_phase("RolledBack", reason)

    assert "on node x2, after a failure on x1" in chat.status.message
    assert chat.run().status.learned is None


def test_a_slow_canary_waits_for_room_on_another_node(cluster):
    chat = upgrading(cluster, {"x": 1}).until_phase("Blocked", "NotEnoughGPUs").run(4000)

    assert "whether this is the build's fault: benchmarkThroughput: It is slow." in chat.status.message
    assert (chat.serving, nodes_of(chat, "new")) == ({"old": 1}, [None])

    add_nodes(cluster, {"good": 1})
    assert nodes_of(chat.until_phase("Healthy"), "new") == ["good"]


def test_a_canary_that_crashes_for_no_known_cause_waits_for_room_on_another_node(cluster):
    chat = (
        upgrading(cluster, {"x": 1}, "Segmentation fault").until_phase("Blocked", "NotEnoughGPUs").run(4000)
    )

    assert "whether this is the build's fault" in chat.status.message
    assert (chat.serving, nodes_of(chat, "new")) == ({"old": 1}, [None])

    add_nodes(cluster, {"good": 1})
    assert nodes_of(chat.until_phase("Healthy"), "new") == ["good"]


@pytest.mark.parametrize("error", [None, "Segmentation fault"])
def test_a_canary_that_fails_on_its_only_node_waits_for_another(cluster, error):
    chat = upgrading(cluster, {"x": 1}, error)
    cluster.reserve("o")

    assert "whether this is the build's fault" in chat.until_phase("Blocked").run(4000).status.message
    assert (chat.serving, chat.status.rollbacks) == ({"old": 1}, None)

    add_nodes(cluster, {"good": 1})
    assert nodes_of(chat.until_phase("Healthy"), "new") == ["good"]


@pytest.mark.parametrize(
    ("error", "reason"), [(None, "VerificationFailed"), ("Segmentation fault", "PodCrashed")]
)
@pytest.mark.parametrize("in_place", [False, True])
def test_it_is_rolled_back_if_the_old_build_works_on_that_node(cluster, error, reason, in_place):
    add_nodes(cluster, {"x": 1 if in_place else 2})
    rollout = {"steps": STEPS, "allowDowntime": True, "maxUnavailable": 1}
    chat = serving(cluster, {}, replicas=1, rollout=rollout)
    cluster.verify = slow_on_x
    cluster.kubelet.fail_on("new", "x", error)
    chat.edit(image="new")

    assert "on node x." in chat.until_phase("RolledBack", reason).status.message


def test_a_pod_that_never_starts_is_tried_on_another_node_before_the_deadline_counts(cluster):
    chat = serving(cluster, {"a1": 4, "a2": 4}, replicas=1, rollout={"progressDeadline": "5m"})
    chat.edit(image="stuck")
    [first] = nodes_of(chat.run(60), "stuck")

    assert nodes_of(chat.run(400), "stuck") not in ([], [first])
    chat.until_phase("RolledBack", "ProgressDeadlineExceeded")


def failing_at_75_percent(cluster):
    add_nodes(cluster, {"o": 1, "x": 4})
    steps = [{"weight": 75}, {"pause": {"duration": "5m"}}, {"verify": {}}]
    chat = serving(cluster, {}, replicas=4, rollout={"steps": steps})
    chat.edit(image="new")
    cluster.verify = lambda pod: Check(name="benchmark", result=Result.FAIL, message="Slow.", node="x")
    return chat.until_step(1).run(100)


@pytest.mark.parametrize("trouble", ["closed", "crash"])
def test_if_the_old_pods_cannot_come_back_the_rollout_pauses_and_names_the_node(cluster, trouble):
    chat = failing_at_75_percent(cluster)
    chat.until_step(2)
    cluster.reserve("x") if trouble == "closed" else cluster.kubelet.fail_on("old", "", "Segmentation fault")

    chat.until_phase("Paused", "AnalysisInconclusive").run(1000)

    assert "Node x may have caused this" in chat.status.message
    assert (sum(chat.serving.values()), chat.status.rollbacks) == (4, None)


def test_a_canary_that_crashes_while_an_old_pod_is_away_waits_for_another_node(cluster):
    chat = upgrading(cluster, {"x": 1}, "Segmentation fault", replicas=4)
    cluster.kubelet.fail_probe(chat.manifest_of(chat.pods("old")[0]), 120)

    assert (chat.run(400).status.phase, chat.status.rollbacks) == ("Blocked", None)


def test_an_old_pod_that_crashes_too_does_not_vouch_for_the_only_node(cluster):
    add_nodes(cluster, {"x": 2})
    chat = serving(cluster, {}, replicas=1, rollout={"steps": STEPS})
    for image in ("old", "new"):
        cluster.kubelet.fail_on(image, "x", "Segmentation fault")
    cluster.kubelet.restart(chat.manifest_of(chat.pods("old")[0]), "Segmentation fault")
    chat.edit(image="new")

    assert chat.run(400).status.rollbacks is None


def test_steps_that_were_skipped_stay_so_on_the_second_node(cluster):
    chat = serving(cluster, {"a1": 4, "a2": 4}, replicas=1, rollout={"progressDeadline": "5m"})
    chat.edit(image="stuck")
    chat.run(10).command("promoteFull")

    rollout = chat.until(lambda: chat.status.learned).status.rollout

    assert rollout.step == rollout.steps


def test_with_too_few_old_pods_those_come_back_before_another_node_is_tried(cluster):
    chat = failing_at_75_percent(cluster)

    assert "Node x may have caused this" in chat.until_phase("Blocked", "NodeSuspected").status.message
    assert chat.until_phase("Blocked", "NotEnoughGPUs").settle().serving == {"old": 4}
    assert all(sum(serves.values()) >= 4 for serves, _ in chat.trace[chat.trace.index(({"old": 4}, 4)) :])

    cluster.verify = slow_on_x
    add_nodes(cluster, {"good": 4})
    assert "x" not in nodes_of(chat.until_phase("Healthy"), "new")
    assert chat.status.rollbacks is None


def test_a_cause_that_no_node_cures_is_not_tried_twice(cluster):
    chat = upgrading(cluster, {"x": 8, "good": 1}, "error: unrecognized arguments: --fast")

    assert "on node x." in chat.until_phase("RolledBack", "UnrecognizedArguments").status.message


def test_faulty_nodes_never_condemn_a_build_however_many_or_long(cluster):
    chat = upgrading(cluster, {"x1": 8, "x2": 4}, ERROR_802).run(4000)

    assert chat.status.phase == "Blocked"
    assert chat.serving == {"old": 1}

    add_nodes(cluster, {"good": 16})
    assert nodes_of(chat.until_phase("Healthy"), "new") == ["good"]


def test_a_rollout_that_needs_the_faulty_node_names_it_and_tries_it_again_later(cluster):
    chat = upgrading(cluster, {"x": 2, "good": 1}, ERROR_802, replicas=2)
    cluster.cordon("o")
    chat.until_phase("Blocked", "NotEnoughGPUs")
    assert "kept off x (FabricManagerNotReady)" in chat.status.message

    cluster.kubelet.fail_on("new", "x", None)
    cluster.verify = lambda pod: Check(name="smoke", result=Result.PASS)

    assert nodes_of(chat.until_phase("Healthy"), "new") == ["good", "x"]


def test_an_exclusion_about_one_node_lapses(cluster):
    chat = upgrading(cluster, {"x": 8, "good": 1}, ERROR_802).until_phase("Healthy")
    pods = chat.pods("new")

    chat.run(1800)

    assert (chat.run(20).status.learned, chat.pods("new")) == (None, pods)


def test_the_stable_revision_gets_a_suspected_node_back_when_it_has_no_other(cluster):
    chat = upgrading(cluster, {"x": 8, "good": 1}).until_phase("Healthy")

    cluster.delete_node("good")
    cluster.delete_node("o")

    assert nodes_of(chat.run(100), "new") == ["x"]


def test_a_reboot_under_the_canary_repeats_the_step(cluster):
    chat = upgrading(cluster, {"good": 1})
    [canary] = chat.pods("new")
    cluster.kubelet.restart(chat.manifest_of(canary), "", exitCode=255, reason="Unknown")
    results = iter([Result.FAIL])
    cluster.verify = lambda pod: Check(name="smoke", result=next(results, Result.PASS))

    assert chat.until_phase("Healthy").serving == {"new": 1}
    assert any("Node good failed" in check.message for check in chat.status.rollout.checks)


@pytest.mark.parametrize("traffic", [{}, {"gateway": {"parentRefs": [{"name": "public"}]}}])
def test_warm_pods_serve_while_the_promoted_ones_are_lost(cluster, traffic):
    add_nodes(cluster, {"o": 2})
    chat = serving(cluster, {}, replicas=2, rollout={"steps": STEPS}, traffic=traffic)
    add_nodes(cluster, {"good": 2})
    cluster.cordon("o")
    chat.edit(image="new")
    assert chat.until(lambda: chat.status.previous).settle().serving == {"new": 2}

    cluster.delete_node("good")

    assert chat.run().serving == {"old": 2}
    assert chat.weights == ({chat.status.previous.revision: 100} if traffic else {})
    add_nodes(cluster, {"better": 2})
    assert chat.until_phase("Healthy").settle().serving == {"new": 2}


@pytest.mark.parametrize("is_early", [True, False])
def test_another_model_that_runs_on_the_only_node_vouches_for_it(cluster, is_early):
    chat = serving(cluster, {"a1": 1}, replicas=1, rollout={"steps": STEPS})
    cluster.add_node("x", "b", gpus=2)
    cluster.verify = slow_on_x
    on_b = {"placement": {"pools": ["b"]}}
    if is_early:
        Deployment(cluster, "other", replicas=1, **on_b).until_phase("Healthy")
    chat.edit(image="new", **on_b)
    if not is_early:
        chat.until_phase("Blocked").settle()
        Deployment(cluster, "other", replicas=1, **on_b)

    chat.until_phase("RolledBack", "VerificationFailed")


def promoted(cluster, replicas):
    add_nodes(cluster, {"o": replicas})
    chat = serving(cluster, {}, replicas=replicas, rollout={"steps": [{"verify": {}}]})
    add_nodes(cluster, {f"g{index}": 1 for index in range(replicas)})
    chat.edit(image="new")
    return chat.until(lambda: chat.status.promotion).settle()


@pytest.mark.parametrize("error", ["Segmentation fault", ERROR_802])
@pytest.mark.parametrize("replicas", [1, 2])
def test_a_promoted_build_stays_when_a_drain_sends_a_pod_to_a_bad_node(cluster, replicas, error):
    chat = promoted(cluster, replicas)
    add_nodes(cluster, {"x": 8, "spare": 1})
    cluster.kubelet.fail_on("new", "x", error)

    cluster.drain("g0")

    assert (chat.run(600).status.phase, chat.serving) == ("Healthy", {"new": replicas})


def test_warm_pods_that_stand_in_for_a_failed_node_are_no_rollback(cluster):
    chat = promoted(cluster, 1)
    add_nodes(cluster, {"spare": 1})
    cluster.kubelet.fail_on("new", "g0", ERROR_802)
    cluster.kubelet.crash_log = ERROR_802
    chat.crash(chat.pods("new")[0])

    status = chat.until(lambda: chat.status.target).until_phase("Healthy").status

    assert [entry.outcome for entry in status.history] == ["Promoted", "Promoted", "Superseded", "Promoted"]
    assert (chat.serving, status.rollbacks) == ({"new": 1}, None)


def test_a_promoted_build_stays_when_its_node_fails_after_a_later_build_was_rolled_back(cluster):
    chat, error = promoted(cluster, 2), "CUDA error: uncorrectable ECC error encountered"
    add_nodes(cluster, {"spare": 4})
    chat.edit(image="garbage")
    pod = chat.until_phase("RolledBack").settle().pods("new")[0]

    cluster.kubelet.fail_on("new", pod.node, error)
    cluster.kubelet.restart(chat.manifest_of(pod), error)

    assert chat.run(600).serving == {"new": 2}


def test_an_autoscaler_that_brings_no_node_blocks_the_rollout_and_costs_it_no_time(cluster):
    chat = serving(cluster, {"a1": 1}, replicas=1, rollout={"steps": STEPS})
    cluster.declare_pools({"name": "a", "autoscaled": True})
    chat.run(10).edit(image="new")

    assert chat.run(2600).status.phase == "Progressing"
    assert chat.run(200).status.phase == "Blocked"

    cluster.add_nodes({"a2": 1})
    assert (chat.until_phase("Healthy").status.rollbacks, chat.status.learned) == (None, None)


def test_evictions_of_a_loading_canary_do_not_use_up_the_deadline(cluster, monkeypatch):
    chat = serving(cluster, {f"a{index}": 1 for index in range(6)}, replicas=1, rollout={"steps": STEPS})
    monkeypatch.setattr(scripted_kubelet, "LOAD_SECONDS", 1500)
    chat.edit(image="new")

    for _ in range(3):
        cluster.drain(chat.run(1200).pods("new")[0].node)

    assert (chat.until_phase("Healthy").status.rollbacks, chat.status.learned) == (None, None)


def test_a_build_waits_for_a_cordoned_node_of_a_class_that_it_has_not_failed_on(cluster):
    cluster.hardware["b"] = {"card": "A100"}
    chat = serving(cluster, {"a1": 4, "b1": 1}, replicas=1, rollout={"steps": STEPS})
    cluster.cordon("b1")
    cluster.kubelet.fail_on(
        "new", "a1", "CUDA error: no kernel image is available for execution on the device"
    )
    chat.edit(image="new")
    assert chat.run(300).status.phase == "Blocked"

    cluster.cordon("b1", unschedulable=False)

    assert nodes_of(chat.until_phase("Healthy"), "new") == ["b1"]
