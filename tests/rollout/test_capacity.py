import pytest

from tests.cluster.deployment import STEPS, serving
from tests.cluster.objects import GPU

UNATTENDED = STEPS[:-1]


def rolling(cluster, nodes, *, image="new", changes=None, **fields):
    rollout = {"steps": UNATTENDED} | fields.pop("rollout", {})
    chat = serving(cluster, nodes, rollout=rollout, **fields)
    chat.edit(image=image, **changes or {})
    return chat


def fewest_serving(chat):
    return min(sum(serves.values()) for serves, _ in chat.trace)


def most_pods(chat):
    return max(pods for _, pods in chat.trace)


def test_with_no_spare_gpu_it_is_blocked_names_the_field_and_goes_on_when_one_appears(cluster):
    chat = rolling(cluster, {"a1": 4}).run(100)

    assert (chat.status.phase, chat.status.reason) == ("Blocked", "NotEnoughGPUs")
    assert f"1 {GPU} short" in chat.status.message
    assert "spec.rollout.maxUnavailable to 1" in chat.status.message
    assert chat.pods("new") == []

    cluster.add_nodes({"a2": 1})

    assert chat.until_phase("Healthy").serving == {"new": 4}
    assert fewest_serving(chat) == 4


def test_with_no_spare_gpu_it_replaces_pods_within_max_unavailable(cluster):
    chat = rolling(cluster, {"a1": 2, "a2": 2}, rollout={"maxUnavailable": 1}).until_phase("Healthy")

    assert (chat.serving, fewest_serving(chat)) == ({"new": 4}, 3)


def test_max_unavailable_is_not_used_while_gpus_are_free(cluster):
    chat = rolling(cluster, {"a1": 8}, rollout={"maxUnavailable": 2}).until_phase("Healthy")

    assert (len(chat.pods("old")), fewest_serving(chat)) == (4, 4)


def test_max_surge_holds_though_gpus_are_free_and_counts_terminating_pods(cluster):
    chat = rolling(cluster, {"a1": 16}, rollout={"maxSurge": 1}).until_phase("Healthy")

    assert (most_pods(chat), fewest_serving(chat)) == (5, 4)


def test_no_surge_and_no_unavailability_is_blocked_by_name(cluster):
    chat = rolling(cluster, {"a1": 16}, rollout={"maxSurge": 0}).run()

    assert chat.status.reason == "NoRoomToRoll"


def test_a_large_pod_does_not_fit_on_two_half_free_nodes(cluster):
    chat = rolling(cluster, {"a1": 4, "a2": 4, "a3": 4}, replicas=1, gpus={"count": 4})
    cluster.add_foreign_pod("a2", 2)
    cluster.add_foreign_pod("a3", 2)

    assert chat.run().status.reason == "NotEnoughGPUs"
    assert "have 4 free" in chat.status.message


def test_small_pods_make_room_for_a_large_one_on_one_node(cluster):
    changes = {"gpus": {"count": 2}}
    chat = rolling(cluster, {"a1": 4, "a2": 4}, changes=changes, rollout={"maxUnavailable": 1})

    assert chat.until_phase("Healthy").serving == {"new": 4}
    assert fewest_serving(chat) == 3


def test_a_move_to_a_pool_that_is_too_small_takes_nothing_from_the_old_one(cluster):
    move = {"placement": {"pools": ["b"]}}
    chat = rolling(
        cluster, {"a1": 4, "b1": 2}, placement={"pools": ["a"]}, changes=move, rollout={"maxUnavailable": 4}
    )

    chat.run(100)

    assert f"2 {GPU} short: it has room for 2 of 4" in chat.status.message
    assert (chat.serving, len(chat.pods())) == ({"old": 4}, 4)


def test_an_autoscaled_pool_gets_a_pending_pod_instead(cluster):
    chat = rolling(cluster, {"a1": 4})
    cluster.declare_pools({"name": "a", "autoscaled": True})

    chat.run(30)

    assert (chat.status.phase, [pod.node for pod in chat.pods("new")]) == ("Progressing", [None])


def test_a_sole_replica_is_replaced_in_place_only_with_allow_downtime(cluster):
    chat = rolling(cluster, {"a1": 1}, replicas=1, rollout={"maxUnavailable": 1}).run(50)
    assert "allowDowntime" in chat.status.message
    assert chat.serving == {"old": 1}

    chat.edit_rollout(allowDowntime=True)

    assert chat.until_phase("Healthy").serving == {"new": 1}


def test_a_bad_sole_replica_gives_its_gpu_back(cluster):
    chat = rolling(cluster, {"a1": 1}, image="crash", replicas=1, rollout={"allowDowntime": True})

    chat.until_phase("Degraded").until_phase("RolledBack")

    assert chat.serving == {"old": 1}


@pytest.mark.parametrize(("gpus", "max_unavailable"), [(4, 1), (5, 0)])
def test_capacity_first_traffic_second_in_rollback_too(cluster, gpus, max_unavailable):
    chat = rolling(cluster, {"a1": gpus}, rollout={"maxUnavailable": max_unavailable})
    chat.until(lambda: chat.serving.get("new") == 3)

    chat.command("abort")

    assert "new" in chat.serving
    assert chat.run().settle().serving == {"old": 4}
    assert (chat.status.phase, fewest_serving(chat)) == ("RolledBack", 4 - max_unavailable)


def test_a_rollback_ends_even_if_the_spare_gpu_has_gone(cluster):
    chat = rolling(cluster, {"a1": 5}, rollout={"steps": STEPS})
    chat.until_step(4)
    cluster.set_gpus("a1", 4)
    chat.delete_pod(chat.pods("old")[0])
    chat.run(50).command("abort")

    assert chat.run(600).serving == {"old": 4}


def test_the_deadline_restarts_with_each_pod_that_is_replaced(cluster):
    rollout = {"maxUnavailable": 1, "steps": [], "progressDeadline": "100s"}

    assert rolling(cluster, {"a1": 8}, replicas=8, rollout=rollout).until_phase("Healthy").serving == {
        "new": 8
    }


@pytest.mark.parametrize(("edit", "still_warm"), [({"replicas": 6}, 2), ({"image": "newer"}, 0)])
def test_warm_pods_give_way_to_a_scale_up_or_a_rollout(cluster, edit, still_warm):
    chat = rolling(cluster, {"a1": 8}).until_phase("Healthy")

    chat.edit(**edit)
    chat.run().until_phase("Healthy")

    assert len(chat.pods("old")) == still_warm
    assert fewest_serving(chat) == 4


def test_warm_pods_give_way_to_another_deployments_pending_pod(cluster):
    chat = rolling(cluster, {"a1": 8}).until_phase("Healthy")

    cluster.add_foreign_pod(None, 2, deployment="other")
    chat.run(20)

    assert len(chat.pods("old")) == 2


def test_another_deployments_warm_pods_count_as_room(cluster):
    chat = rolling(cluster, {"a1": 8})
    cluster.add_foreign_pod("a1", 4, deployment="other", traffic="warm")

    assert len(chat.run().pods("new")) == 1


def test_warm_pods_give_way_though_a_neighbours_could(cluster):
    chat = rolling(cluster, {"a1": 10}).until_phase("Healthy")

    cluster.add_foreign_pod("a1", 2, deployment="other", traffic="warm")
    cluster.add_foreign_pod(None, 2, deployment="c")

    assert len(chat.run(20).pods("old")) == 2


def test_pods_stuck_on_a_lost_pool_do_not_keep_a_rollout_from_a_new_one(cluster):
    chat = serving(cluster, {"a1": 4, "b1": 4}, placement={"pools": ["a"]}, rollout={"steps": UNATTENDED})
    cluster.delete_node("a1")

    chat.run().edit(image="new", placement={"pools": ["b"]})

    assert chat.until_phase("Healthy").serving == {"new": 4}


def test_waiting_for_someone_elses_pod_to_end_is_not_held_against_the_build(cluster):
    chat = rolling(cluster, {"a1": 5}, rollout={"progressDeadline": "2m"})
    cluster.add_foreign_pod("a1", 1, terminating=True)

    assert "Waiting for terminating pods" in chat.run(500).status.message

    cluster.remove_foreign_pods()
    assert chat.until_phase("Healthy").serving == {"new": 4}


def test_a_scale_up_takes_the_gpu_of_an_idle_canary(cluster):
    chat = rolling(cluster, {"a1": 5}, rollout={"steps": [{"verify": {}}, {"pause": {}}]}).until_phase(
        "Paused"
    )

    chat.edit(replicas=5)

    assert (chat.run(150).serving, chat.status.reason) == ({"old": 5}, "NotEnoughGPUs")


def test_old_pods_that_are_unready_for_a_moment_are_kept(cluster):
    chat = rolling(cluster, {"a1": 3}, replicas=2, rollout={"steps": [{"weight": 10}, {"pause": {}}]})
    old = {pod.name for pod in chat.until_phase("Paused").pods("old")}

    for pod in chat.pods("old"):
        cluster.kubelet.fail_probe(chat.manifest_of(pod), seconds=10)
    chat.run(30)

    assert ({pod.name for pod in chat.pods("old")}, chat.status.rollout.weight) == (old, 10)


def test_a_canary_that_is_tried_on_another_node_stays_within_max_surge(cluster):
    chat = serving(
        cluster, {"a1": 4, "a2": 4}, replicas=2, rollout={"steps": [{"verify": {}}], "maxSurge": 1}
    )

    chat.edit(image="crash")
    chat.until_phase("RolledBack")

    pods = (change.object for change in cluster.api.history["Pod"])
    tried = {pod["spec"].get("nodeName") for pod in pods if "crash" in pod["spec"]["containers"][0]["image"]}
    assert tried >= {"a1", "a2"}
    assert max(pods for _, pods in chat.trace) == 3
