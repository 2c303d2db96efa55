"""What fails a new pod from outside: the model's hub, a smaller GPU, or a kubelet that is short of memory."""

import pytest

from tests.cluster.deployment import serving
from tests.rollout.test_blame import STEPS, add_nodes, promoted, slow_on_x
from vllm_fleet.api.checks import Check, Result

HUB_IS_DOWN = (
    "OSError: We couldn't connect to 'https://huggingface.co' to load the files,"
    " and couldn't find them in the cached files."
)
HUB_THROTTLES = (
    "huggingface_hub.errors.HfHubHTTPError: 429 Client Error: Too Many Requests for url:"
    " https://huggingface.co/api/models/org/model"
)


def fail_every_start(cluster, error):
    """Of any image, on any node. None ends it."""
    cluster.kubelet._error_of = lambda pod: error


@pytest.mark.parametrize("error", [HUB_IS_DOWN, HUB_THROTTLES], ids=["down", "429"])
def test_five_minutes_without_the_hub_roll_no_build_back(cluster, error):
    chat = serving(cluster, {"a1": 4, "a2": 4}, replicas=2, rollout={"steps": STEPS})
    fail_every_start(cluster, error)
    chat.edit(image="new")

    assert not chat.run(300).status.rollbacks, chat.status.message

    fail_every_start(cluster, None)
    assert chat.until_phase("Healthy").settle().serving == {"new": 2}


def test_a_long_outage_of_the_hub_costs_at_most_one_pod_that_serves(cluster):
    rollout = {"steps": [{"weight": 75}, {"pause": {}}], "progressDeadline": "5m"}
    chat = serving(cluster, {"a1": 9}, replicas=8, rollout=rollout)
    chat.edit(image="new")
    chat.until_phase("Paused").settle()
    fail_every_start(cluster, HUB_THROTTLES)
    chat.command("promote")

    assert sum(chat.run(2000).serving.values()) >= 7
    assert "withdrawn" in chat.command("promote").message

    fail_every_start(cluster, None)
    assert chat.run(1500).serving == {"old": 8}


def test_a_scale_up_without_the_hub_rolls_no_promoted_build_back(cluster):
    chat = promoted(cluster, 2)
    add_nodes(cluster, {"s1": 1, "s2": 1})
    fail_every_start(cluster, HUB_THROTTLES)

    chat.edit(replicas=4)

    assert chat.run(300).status.stable.image == "new", chat.status.message


def test_a_card_too_small_for_either_build_rolls_none_back(cluster):
    cluster.hardware["b"] = {"card": "L40S"}
    chat = serving(cluster, {"a1": 2}, replicas=1, rollout={"steps": STEPS})
    cluster.add_nodes({"b1": 4})
    error = "ValueError: No available memory for the cache blocks."
    cluster.kubelet._error_of = lambda pod: error if pod["spec"]["nodeName"] == "b1" else None

    chat.edit(image="new")

    assert chat.run(600).serving == {"new": 1}, chat.status.message


def test_a_build_that_has_passed_on_a_second_node_is_not_said_to_wait_for_one(cluster):
    add_nodes(cluster, {"x": 2})
    chat = serving(cluster, {}, replicas=1, rollout={"steps": STEPS})
    cluster.set_gpus("x", 8)
    chat.edit(replicas=4)
    chat.settle()
    add_nodes(cluster, {"good": 2})
    cluster.verify = slow_on_x

    chat.edit(image="new")

    status = chat.run(4000).status
    assert [(each.name, each.result) for each in status.rollout.checks][-1] == ("benchmarkThroughput", "Pass")
    assert "Another node must show" not in status.message


def test_shadow_does_not_take_a_verify_step_that_was_overruled_for_passed(cluster):
    chat = serving(cluster, {"a1": 4}, replicas=1, rollout={})
    cluster.verify = lambda pod: Check(name="outputs", result=Result.ERROR, message="No reply.")
    chat.edit(image="new")
    chat.until_phase("Blocked", "CheckError").command("promote")

    assert [monitor.stage.verified for monitor in chat.run().until_step(1) and cluster.monitors] == [False]


def evict(cluster, chat, image, node=None):
    """As a kubelet does."""
    pod = next(pod for pod in chat.pods(image) if pod.ready and node in (None, pod.node))
    cluster.excuse_loss_of([chat.manifest_of(pod)], 60)
    unready = {"type": "Ready", "status": "False", "lastTransitionTime": cluster.api.timestamp()}
    why = {"reason": "Evicted", "message": "The node was low on resource: memory."}
    cluster.api.patch(
        "Pod", pod.name, pod.namespace, {"status": {"phase": "Failed", "conditions": [unready], **why}}
    )


@pytest.mark.parametrize(
    ("images", "phase"),
    [
        (["new"], "Paused"),
        (["new"] * 3, "RolledBack"),
        (["old", *["new"] * 3], "Paused"),
        (["old", *["new"] * 5], "RolledBack"),
    ],
)
def test_a_build_whose_pods_keep_being_evicted_is_rolled_back(cluster, images, phase):
    chat = serving(
        cluster, {"a1": 8, "a2": 8}, replicas=2, rollout={"steps": [{"weight": 50}, {"pause": {}}]}
    )
    chat.edit(image="new")

    for image in images:
        if chat.run(100).status.phase != "RolledBack":
            evict(cluster, chat, image)

    assert chat.run(200).status.phase == phase
    assert "low on resource" in next(c.message for c in chat.status.rollout.checks if c.name == "evictions")


def test_retry_forgets_evictions(cluster):
    chat = serving(cluster, {"a1": 1}, replicas=1, rollout={"steps": [{"weight": 50}, {"pause": {}}]})
    cluster.add_nodes({"x": 4})
    chat.edit(image="new")
    for _ in range(2):
        evict(cluster, chat.run(100), "new")

    chat.until_phase("Blocked").command("retry")

    assert (chat.run(300).status.reason, chat.status.learned) == ("PauseStep", None)


@pytest.mark.parametrize("last", [[{"pause": {}}], []], ids=["in a step", "in the final move"])
def test_evictions_pause_the_cure_for_a_broken_build_until_a_person_overrules_them(cluster, last):
    cluster.verify = lambda pod: Check(name="outputs", result=Result.PASS, is_cure=True)
    steps = [{"verify": {}}, {"weight": 50}, *last]
    chat = serving(cluster, {"a1": 8, "a2": 8}, rollout={"steps": steps})
    chat.edit(image="new")
    chat.until_step(2)
    for node in ("a1", "a2"):
        evict(cluster, chat, "new", node)

    assert chat.run(100).status.reason == "AnalysisInconclusive"
    assert chat.command("promote").accepted
    assert chat.run(300).serving == {"new": 4}


def test_shadow_does_not_prolong_an_outage_after_an_overruled_verify_step(cluster):
    chat = serving(cluster, {"a1": 4}, replicas=1, rollout={})
    cluster.verify = lambda pod: Check(name="outputs", result=Result.ERROR, message="No reply.")
    chat.edit(image="new")
    chat.until_phase("Blocked", "CheckError")
    chat.crash(*chat.pods("old"))

    chat.command("promote")

    assert chat.run(30).status.rollout.step > 1
