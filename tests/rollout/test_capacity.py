import pytest

from tests.rollout.cluster import GPU, STEPS, serving, stranger, warm_stranger
from vllm_fleet.compat.affinity.selectors import EVERY_NODE

UNATTENDED = STEPS[:-1]


def rolling(nodes, *, image="new", changes=None, **fields):
    rollout = {"steps": UNATTENDED} | fields.pop("rollout", {})
    cluster = serving(nodes, rollout=rollout, **fields)
    cluster.edit(image=image, **changes or {})
    return cluster


def fewest_serving(cluster):
    return min(sum(serves.values()) for serves, _ in cluster.trace)


def most_pods(cluster):
    return max(pods for _, pods in cluster.trace)


def test_with_no_spare_gpu_it_is_blocked_names_the_field_and_goes_on_when_one_appears():
    cluster = rolling({"a1": 4}).run(10)

    assert (cluster.status.phase, cluster.status.reason) == ("Blocked", "NotEnoughGPUs")
    assert f"1 {GPU} short" in cluster.status.message
    assert "spec.rollout.maxUnavailable to 1" in cluster.status.message
    assert cluster.pods("new") == []

    cluster.nodes["a2"] = 1

    assert cluster.until_phase("Healthy").serving == {"new": 4}
    assert fewest_serving(cluster) == 4


def test_with_no_spare_gpu_it_replaces_pods_within_max_unavailable():
    cluster = rolling({"a1": 2, "a2": 2}, rollout={"maxUnavailable": 1}).until_phase("Healthy")

    assert (cluster.serving, fewest_serving(cluster)) == ({"new": 4}, 3)


def test_max_unavailable_is_not_used_while_gpus_are_free():
    cluster = rolling({"a1": 8}, rollout={"maxUnavailable": 2}).until_phase("Healthy")

    assert (len(cluster.pods("old")), fewest_serving(cluster)) == (4, 4)


def test_max_surge_holds_though_gpus_are_free_and_counts_terminating_pods():
    cluster = rolling({"a1": 16}, rollout={"maxSurge": 1}).until_phase("Healthy")

    assert (most_pods(cluster), fewest_serving(cluster)) == (5, 4)


def test_no_surge_and_no_unavailability_is_blocked_by_name():
    cluster = rolling({"a1": 16}, rollout={"maxSurge": 0}).run()

    assert cluster.status.reason == "NoRoomToRoll"


def test_a_large_pod_does_not_fit_on_two_half_free_nodes():
    cluster = rolling({"a1": 4, "a2": 4, "a3": 4}, replicas=1, gpus={"count": 4})
    cluster.strangers = [stranger("a2", 2), stranger("a3", 2)]

    assert cluster.run().status.reason == "NotEnoughGPUs"
    assert "have 4 free" in cluster.status.message


def test_small_pods_make_room_for_a_large_one_on_one_node():
    changes = {"gpus": {"count": 2}}
    cluster = rolling({"a1": 4, "a2": 4}, changes=changes, rollout={"maxUnavailable": 1})

    assert cluster.until_phase("Healthy").serving == {"new": 4}
    assert fewest_serving(cluster) == 3


def test_a_move_to_a_pool_that_is_too_small_takes_nothing_from_the_old_one():
    move = {"placement": {"pools": ["b"]}}
    cluster = rolling(
        {"a1": 4, "b1": 2}, placement={"pools": ["a"]}, changes=move, rollout={"maxUnavailable": 4}
    )

    cluster.run(10)

    assert f"2 {GPU} short: it has room for 2 of 4" in cluster.status.message
    assert (cluster.serving, len(cluster.pods())) == ({"old": 4}, 4)


def test_an_autoscaled_pool_gets_a_pending_pod_instead():
    cluster = rolling({"a1": 4})
    cluster.overrides["autoscaled_pools"] = frozenset("a")

    cluster.run(3)

    assert (cluster.status.phase, [pod.node for pod in cluster.pods("new")]) == ("Progressing", [None])


def test_a_sole_replica_is_replaced_in_place_only_with_allow_downtime():
    cluster = rolling({"a1": 1}, replicas=1, rollout={"maxUnavailable": 1}).run(5)
    assert "allowDowntime" in cluster.status.message
    assert cluster.serving == {"old": 1}

    cluster.edit_rollout(allowDowntime=True)

    assert cluster.until_phase("Healthy").serving == {"new": 1}


def test_a_bad_sole_replica_gives_its_gpu_back():
    cluster = rolling({"a1": 1}, image="crash", replicas=1, rollout={"allowDowntime": True})

    cluster.until_phase("Degraded").until_phase("RolledBack")

    assert cluster.serving == {"old": 1}


@pytest.mark.parametrize(("gpus", "max_unavailable"), [(4, 1), (5, 0)])
def test_capacity_first_traffic_second_in_rollback_too(gpus, max_unavailable):
    cluster = rolling({"a1": gpus}, rollout={"maxUnavailable": max_unavailable})
    cluster.until(lambda: cluster.serving.get("new") == 3)

    cluster.command("abort")

    assert "new" in cluster.serving
    assert cluster.run().settle().serving == {"old": 4}
    assert (cluster.status.phase, fewest_serving(cluster)) == ("RolledBack", 4 - max_unavailable)


def test_a_rollback_ends_even_if_the_spare_gpu_has_gone():
    cluster = rolling({"a1": 5}, rollout={"steps": STEPS})
    cluster.until(lambda: cluster.status.rollout.step == 4)
    cluster.nodes["a1"] = 4
    cluster.delete_pod(cluster.pods("old")[0])
    cluster.run(5).command("abort")

    assert cluster.run(60).serving == {"old": 4}


def test_the_deadline_restarts_with_each_pod_that_is_replaced():
    rollout = {"maxUnavailable": 1, "steps": [], "progressDeadline": "100s"}

    assert rolling({"a1": 8}, replicas=8, rollout=rollout).until_phase("Healthy").serving == {"new": 8}


@pytest.mark.parametrize(("edit", "still_warm"), [({"replicas": 6}, 2), ({"image": "newer"}, 0)])
def test_warm_pods_give_way_to_a_scale_up_or_a_rollout(edit, still_warm):
    cluster = rolling({"a1": 8}).until_phase("Healthy")

    cluster.edit(**edit)
    cluster.run().until_phase("Healthy")

    assert len(cluster.pods("old")) == still_warm
    assert fewest_serving(cluster) == 4


def test_warm_pods_give_way_to_another_deployments_pending_pod():
    cluster = rolling({"a1": 8}).until_phase("Healthy")

    cluster.strangers = [stranger(None, 2, deployment="other", unschedulable_on=EVERY_NODE)]
    cluster.run(2)

    assert len(cluster.pods("old")) == 2


def test_another_deployments_warm_pods_count_as_room():
    cluster = rolling({"a1": 8})
    cluster.strangers = [warm_stranger("a1", 4)]

    assert len(cluster.run().pods("new")) == 1


def test_warm_pods_give_way_though_a_neighbours_could():
    cluster = rolling({"a1": 10}).until_phase("Healthy")

    cluster.strangers = [
        warm_stranger("a1", 2),
        stranger(None, 2, deployment="c", unschedulable_on=EVERY_NODE),
    ]

    assert len(cluster.run(2).pods("old")) == 2


def test_pods_stuck_on_a_lost_pool_do_not_keep_a_rollout_from_a_new_one():
    cluster = serving({"a1": 4, "b1": 4}, placement={"pools": ["a"]}, rollout={"steps": UNATTENDED})
    cluster.lose_node("a1")

    cluster.run().edit(image="new", placement={"pools": ["b"]})

    assert cluster.until_phase("Healthy").serving == {"new": 4}


def test_waiting_for_someone_elses_pod_to_end_is_not_held_against_the_build():
    cluster = rolling({"a1": 5}, rollout={"progressDeadline": "2m"})
    cluster.strangers = [stranger("a1", 1, terminating=True)]

    assert "Waiting for terminating pods" in cluster.run(50).status.message

    cluster.strangers = []
    assert cluster.until_phase("Healthy").serving == {"new": 4}


def test_a_scale_up_takes_the_gpu_of_an_idle_canary():
    cluster = rolling({"a1": 5}, rollout={"steps": [{"verify": {}}, {"pause": {}}]}).until_phase("Paused")

    cluster.edit(replicas=5)

    assert (cluster.run(15).serving, cluster.status.reason) == ({"old": 5}, "NotEnoughGPUs")


def test_old_pods_that_are_unready_for_a_moment_are_kept():
    cluster = rolling({"a1": 3}, replicas=2, rollout={"steps": [{"weight": 10}, {"pause": {}}]})
    old = {pod.name for pod in cluster.until_phase("Paused").pods("old")}

    for pod in cluster.pods("old"):
        cluster.blip(pod)
    cluster.run(3)

    assert ({pod.name for pod in cluster.pods("old")}, cluster.status.rollout.weight) == (old, 10)
