"""ResourceQuotas are capacity. The nodes always have room here."""

import pytest

from tests.cluster.api import merged
from tests.cluster.deployment import STEPS, Deployment, serving
from tests.cluster.objects import GPU
from tests.rollout.test_capacity import UNATTENDED, fewest_serving, most_pods

GPUS = f"requests.{GPU}"
SIZE = {"requests": {"cpu": "1500m", "memory": "16Gi"}, "limits": {"memory": "32Gi"}}


def under(cluster, hard, rollout=None, **spec):
    cluster.set_quota(hard)
    return serving(
        cluster, {"a1": 32}, **{"replicas": 3} | spec, rollout={"steps": UNATTENDED} | (rollout or {})
    )


def neighbour(cluster, name, replicas):
    return Deployment(cluster, name, replicas=replicas, rollout={"steps": UNATTENDED})


def reasons(cluster):
    """Of every status that was ever Blocked."""
    statuses = (change.object.get("status", {}) for change in cluster.api.history["VLLMDeployment"])
    return {each["conditions"][0]["reason"] for each in statuses if each.get("phase") == "Blocked"}


def was_refused(cluster):
    return any(change.object.get("status") for change in cluster.api.history["ReplicaSet"])


@pytest.mark.parametrize(
    "hard", [{GPUS: 4}, {"pods": 4}, {"requests.cpu": "6500m"}, {"limits.memory": "128Gi", GPUS: 5}], ids=str
)
def test_three_replicas_roll_under_a_quota_of_four_in_smaller_steps(cluster, hard):
    chat = under(cluster, hard, resources=SIZE)

    chat.edit(image="new")

    assert chat.until_phase("Healthy").serving == {"new": 3}
    assert (fewest_serving(chat), most_pods(chat), len(chat.pods("old"))) == (3, 4, 1)
    assert (reasons(cluster), was_refused(cluster)) == (set(), False)


@pytest.mark.parametrize("kind", ["ResourceQuota", "Pod"])
def test_a_quota_and_its_pods_may_be_seen_out_of_step(cluster, kind):
    chat = under(cluster, {GPUS: 4})
    cluster.api.lag[kind] = 2

    chat.edit(image="new")

    assert (chat.until_phase("Healthy").serving, reasons(cluster)) == ({"new": 3}, set())


def test_a_full_quota_is_named_with_fixes_that_work(cluster):
    chat = under(cluster, {GPUS: 3, "limits.memory": "100Gi", "pods": 10}, resources=SIZE)

    chat.edit(image="new")

    message = chat.until_phase("Blocked", "NotEnoughQuota").run(4000).status.message
    assert f"{GPUS} in the ResourceQuota team from 3 to 4" in message
    assert "limits.memory in the ResourceQuota team from 100Gi to 128Gi" in message
    assert "spec.rollout.maxUnavailable to 1" in message
    assert (chat.serving, was_refused(cluster)) == ({"old": 3}, False)
    assert reasons(cluster) == {"NotEnoughQuota"}
    cluster.set_quota({GPUS: 4, "limits.memory": "128Gi"})
    assert chat.until_phase("Healthy").serving == {"new": 3}


def test_a_full_quota_is_rolled_in_place_within_max_unavailable(cluster):
    chat = under(cluster, {GPUS: 3}, rollout={"maxUnavailable": 1})

    chat.edit(image="new")

    assert (chat.until_phase("Healthy").serving, fewest_serving(chat)) == ({"new": 3}, 2)


def test_larger_pods_that_could_not_all_fit_take_nothing_from_what_serves(cluster):
    chat = under(cluster, {GPUS: 5})

    chat.edit(image="new", gpus={"count": 2})

    assert "from 5 to 7" in chat.until_phase("Blocked", "NotEnoughQuota").status.message
    assert len(chat.pods()) == 3
    cluster.set_quota({GPUS: 7})
    assert (chat.until_phase("Healthy").serving, fewest_serving(chat)) == ({"new": 3}, 3)


@pytest.mark.parametrize(("quota_after", "fewest"), [(4, 3), (3, 2)])
def test_a_rollback_ends_under_a_quota_and_under_one_that_was_lowered(cluster, quota_after, fewest):
    chat = under(cluster, {GPUS: 4}, rollout={"steps": STEPS})
    chat.edit(image="new")
    chat.until_step(4)
    cluster.set_quota({GPUS: quota_after})

    chat.command("abort")

    assert (chat.run(300).serving, fewest_serving(chat)) == ({"old": 3}, fewest)


@pytest.mark.parametrize(("edit", "still_warm"), [({"replicas": 5}, 1), ({"image": "newer"}, 0)])
def test_warm_pods_give_way_to_a_scale_up_or_a_rollout(cluster, edit, still_warm):
    chat = under(cluster, {GPUS: 6})
    chat.edit(image="new")
    chat.until_phase("Healthy").edit(**edit)

    chat.run().until(lambda: chat.is_in("Healthy"), timeout=400)

    assert (len(chat.pods("old")), fewest_serving(chat)) == (still_warm, 3)


def test_warm_pods_give_way_to_a_neighbour_as_far_as_it_needs(cluster):
    chat = under(cluster, {GPUS: 6})
    chat.edit(image="new")
    chat.until_phase("Healthy")

    other = neighbour(cluster, "other", 2).run(60)

    assert (other.serving, len(chat.pods("old"))) == ({"old": 2}, 1)
    other.edit(image="new")
    assert other.until(lambda: other.is_in("Healthy"), timeout=400).serving == {"new": 2}
    assert (fewest_serving(chat), chat.pods("old")) == (3, [])


def test_warm_pods_stay_if_the_neighbours_pod_would_not_fit_anyway(cluster):
    chat = under(cluster, {GPUS: 4})
    chat.edit(image="new")
    chat.until_phase("Healthy")

    other = Deployment(cluster, "other", replicas=1, gpus={"count": 2}).run(60)

    assert "exceeded quota: team" in other.status.message
    assert len(chat.pods("old")) == 1


def test_two_rollouts_that_start_together_share_one_spare_gpu(cluster):
    chat, other = under(cluster, {GPUS: 7}), neighbour(cluster, "other", 3).until_phase("Healthy")
    del other.trace[:-1]

    for each in (chat, other):
        each.edit(image="new")

    chat.until(lambda: chat.is_in("Healthy") and other.is_in("Healthy"), timeout=900)
    assert [(each.serving, fewest_serving(each)) for each in (chat, other)] == [({"new": 3}, 3)] * 2


def test_a_quota_that_is_raised_is_used_without_the_replica_sets_back_off(cluster):
    chat = under(cluster, {GPUS: 3})
    chat.edit(replicas=4)
    assert "exceeded quota: team" in chat.until_phase("Blocked", "PodsRefused").status.message

    cluster.set_quota({GPUS: 4})

    assert chat.run(30).serving == {"old": 4}
    cluster.assert_idle()


def test_other_pods_of_the_namespace_count_until_they_go(cluster):
    chat = under(cluster, {"pods": 4})
    metadata, spec = {"name": "web", "namespace": "default"}, {"nodeName": "a1", "containers": []}
    spec["containers"] = [{"name": "web", "image": "web", "resources": {"limits": {GPU: "0"}}}]
    cluster.oldest_drivers[""] = 0
    cluster.api.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})

    chat.run(10).edit(image="new")

    chat.until_phase("Blocked", "NotEnoughQuota")
    cluster.api.delete("Pod", "web", "default", grace=0)
    assert chat.until_phase("Healthy").serving == {"new": 3}


def test_a_quota_concerns_only_the_pods_in_its_scope(cluster):
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}
    cluster.set_quota({GPUS: 2}, "urgent", scopeSelector={"matchExpressions": [scope]})
    chat = under(cluster, {GPUS: 4})

    chat.edit(podTemplate={"spec": {"priorityClassName": "high"}})

    assert "urgent from 2 to 3" in chat.until_phase("Blocked", "NotEnoughQuota").status.message


@pytest.mark.parametrize("resources", [{}, {"requests": {"cpu": "1"}}], ids=["default", "sidecar"])
def test_what_admission_adds_to_a_pod_counts(cluster, resources):
    def with_a_cpu(pod):
        added = {"name": "mesh", "resources": {"requests": {"cpu": "1"}}}
        return merged(pod, {"spec": {"containers": [*pod["spec"]["containers"], added]}})

    cluster.kubernetes.mutate = with_a_cpu
    chat = under(cluster, {"requests.cpu": 9 if resources else 4}, resources=resources)

    for image in ("new", "newer"):
        chat.edit(image=image)
        assert chat.until(lambda: chat.is_in("Healthy"), timeout=600).serving == {image: 3}


def test_pods_that_wait_for_a_lost_pool_give_up_their_quota(cluster):
    chat = under(cluster, {GPUS: 4}, placement={"pools": ["a"]})
    cluster.add_nodes({"b1": 4})
    cluster.lose_node("a1", noticed_within=3)

    chat.run(10).edit(image="new", placement={"pools": ["b"]})

    assert chat.until_phase("Healthy").serving == {"new": 3}


def test_no_download_waits_for_a_quota_that_has_no_room_for_it(cluster):
    chat = under(cluster, {"pods": 3}, rollout={"maxUnavailable": 1})

    chat.edit(model={"cache": {"hostPath": "/models"}})

    assert len(chat.run(60).children("ReplicaSet")) == 2
    assert (cluster.api.history["Job"], chat.status.rollout.warmed_up) == ([], True)


def test_a_role_without_quotas_still_rolls_and_the_permission_is_used_once_it_comes(cluster):
    cluster.api.forbidden.add("ResourceQuota")
    chat = under(cluster, {GPUS: 4})

    chat.edit(image="new")

    assert "exceeded quota: team" in chat.until_phase("Blocked", "PodsRefused").status.message
    cluster.api.forbidden.clear()
    assert chat.until_phase("Healthy").serving == {"new": 3}
