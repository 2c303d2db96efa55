"""A namespace comes back from a backup as Velero restores it: no status, new UIDs, no owner references."""

import pytest

from tests.cluster import backup
from tests.cluster.deployment import serving
from tests.cluster.objects import name_of

ROOMY = {"a": 8}


def restore(cluster, chat):
    """The pods went with the old cluster."""
    saved = backup.back_up(cluster.api, chat.get())
    cluster.stop_operator()
    cluster.run(1)
    cluster.excuse_loss_of(chat.children("Pod"), 120)
    backup.lose(cluster, chat.get())
    backup.restore(cluster.api, saved)
    cluster.start_operator()


def test_a_build_that_was_rolled_back_stays_so(cluster):
    chat = serving(cluster, ROOMY, replicas=2)
    chat.edit(image="garbage")
    before = chat.until_phase("RolledBack").settle().status

    restore(cluster, chat)

    after = chat.settle().status
    assert (after.phase, chat.serving) == ("RolledBack", {"old": 2})
    assert (after.message, after.history, after.stable) == (before.message, before.history, before.stable)
    assert not any("garbage" in served for served, _ in chat.trace)


@pytest.mark.parametrize(("image", "phase"), [("new", "Paused"), ("garbage", "RolledBack")])
def test_a_rollout_under_way_takes_its_steps_again(cluster, image, phase):
    chat = serving(cluster, ROOMY, replicas=2)
    chat.edit(image=image)
    chat.until_step(0)

    restore(cluster, chat)

    assert chat.until_phase(phase).status.stable.image == "old"


def test_a_rollout_that_someone_paused_stays_so(cluster):
    chat = serving(cluster, ROOMY, replicas=2, rollout={"steps": [{"verify": {}}, {"weight": 50}]})
    chat.edit(image="new")
    chat.until_step(0).command("pause")

    restore(cluster, chat)

    assert (chat.settle().status.reason, chat.serving) == ("PausedByCommand", {"old": 2})
    assert (chat.command("promote").message, chat.status.rollout.step) == ("Resumed.", 0)
    assert chat.until_phase("Healthy").serving == {"new": 2}


def test_a_promoted_build_stays_stable_beside_the_warm_pods_of_the_one_before(cluster):
    chat = serving(cluster, ROOMY, replicas=2, rollout={"steps": [{"verify": {}}]})
    chat.edit(image="new")
    chat.until(lambda: chat.status.previous).settle()

    restore(cluster, chat)

    assert (chat.settle().status.phase, chat.serving) == ("Healthy", {"new": 2})
    assert [each.image for each in chat.status.history] == ["old", "new"]


def test_a_damaged_checkpoint_leaves_what_serves_stable(cluster):
    chat = serving(cluster, ROOMY, replicas=2)
    [record] = chat.children("ControllerRevision")
    cluster.stop_operator()
    cluster.run(1)
    damage = {"metadata": {"annotations": {"vllmfleet.io/checkpoint": '{"stable": 1'}}}
    cluster.api.patch("ControllerRevision", name_of(record), chat.namespace, damage)
    cluster.api.replace_status(chat.get() | {"status": {}})
    cluster.start_operator()

    assert (chat.settle().status.phase, chat.serving) == ("Healthy", {"old": 2})


def test_a_node_on_which_the_build_crashed_is_still_avoided(cluster):
    chat = serving(cluster, {"a1": 2}, replicas=1, rollout={"steps": []})
    cluster.add_nodes({"ax": 8})
    cluster.kubelet.fail_on("new", "x", "CUDA error: uncorrectable ECC error encountered")
    chat.edit(image="new")
    [exclusion] = chat.until(lambda: chat.status.previous).settle().status.learned

    restore(cluster, chat)

    assert chat.until_phase("Healthy").status.learned == [exclusion]


def test_a_running_operator_may_see_the_deployment_before_its_revisions(cluster):
    chat = serving(cluster, ROOMY, replicas=2)
    chat.edit(image="garbage")
    chat.until_phase("RolledBack").settle()
    saved, listeners, cluster.on_change = backup.back_up(cluster.api, chat.get()), cluster.on_change, []
    backup.lose(cluster, chat.get())
    cluster.api.lag.update(ControllerRevision=8, ReplicaSet=8)

    backup.restore(cluster.api, saved)

    cluster.on_change = listeners
    assert (chat.run(200).status.phase, chat.serving) == ("RolledBack", {"old": 2})


def test_a_late_repair_does_not_hand_orphans_back_to_their_deleted_owner(cluster):
    chat = serving(cluster, ROOMY, replicas=2)
    pods, saved = chat.settle().children("Pod"), backup.back_up(cluster.api, chat.get())
    [replica_set], cluster.on_change = chat.children("ReplicaSet"), []
    cluster.api.lag.update({each["kind"]: 8 for each in saved}, ReplicaSet=2)
    damage = {"metadata": {"annotations": {"vllmfleet.io/applied": None}}}
    cluster.api.patch("ReplicaSet", name_of(replica_set), chat.namespace, damage)
    cluster.run(1)

    backup.orphan(cluster.api, saved)
    cluster.run(30)
    backup.restore(cluster.api, saved)

    assert chat.run(60).children("Pod") == pods
