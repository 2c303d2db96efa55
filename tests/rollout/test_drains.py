"""The simulation fails any eviction that leaves clients, or a Gateway's backend, without a pod."""

import pytest

from tests.cluster.deployment import serving

GATEWAY = {"gateway": {"parentRefs": [{"name": "public"}]}}
AUTOSCALER, KARPENTER = "ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
MOVE_ON_CORDON = "vllmfleet.io/move-on-cordon"
CANARY = {"steps": [{"weight": 10}, {"pause": {}}, {"weight": 20}, {"pause": {}}]}

routers = pytest.mark.parametrize("traffic", [{}, GATEWAY], ids=["Service", "Gateway"])


def nodes(chat, image=None):
    return sorted(pod.node or "pending" for pod in chat.pods(image))


def wait_of(chat):
    return next(
        (c.message for c in chat.status.conditions if (c.type, c.status) == ("DrainWaiting", "True")), ""
    )


def weights(chat):
    return {chat.image_of(revision): weight for revision, weight in chat.weights.items()}


def sole(cluster, others, **spec):
    """On a1."""
    chat = serving(cluster, {"a1": 1}, **{"replicas": 1} | spec)
    cluster.add_nodes(others)
    return chat


def mid_rollout(cluster, others, **spec):
    """The old pod is on a1, and the canary on b1."""
    chat = sole(cluster, {"b1": 1}, **{"rollout": CANARY, "traffic": GATEWAY} | spec)
    chat.edit(image="new")
    chat.until_phase("Paused")
    cluster.add_nodes(others)
    return chat.run()


def drain(cluster, chat, node, taint=None):
    cluster.drain(node, taint)
    return chat.until(lambda: not cluster.pods_on(node), timeout=200).settle()


@routers
@pytest.mark.parametrize("taint", [None, AUTOSCALER, KARPENTER])
def test_a_sole_replica_is_replaced_before_it_goes(cluster, traffic, taint):
    chat = sole(cluster, {"a2": 1}, traffic=traffic, rollout={"maxSurge": 0})

    drain(cluster, chat, "a1", taint)

    assert all(serves for serves, _ in chat.trace)
    assert max(pods for _, pods in chat.trace) == 2
    assert (nodes(chat), chat.status.phase, wait_of(chat)) == (["a2"], "Healthy", "")
    cluster.assert_idle()


def test_the_operator_can_die_after_every_write_of_a_move(cluster):
    chat = sole(cluster, {"a2": 1})
    cluster.is_fatal = lambda _: True

    assert nodes(drain(cluster, chat, "a1")) == ["a2"]
    assert max(pods for _, pods in chat.trace) == 2


def test_a_drain_is_noticed_when_other_nodes_are_cordoned_already(cluster):
    chat = sole(cluster, {"a2": 1, "a3": 1})
    cluster.cordon("a3")

    assert nodes(drain(cluster, chat.run(60), "a1")) == ["a2"]


def test_with_no_room_status_says_why_and_a_pending_pod_asks_for_a_node(cluster):
    chat = sole(cluster, {})

    cluster.drain("a1")

    assert (nodes(chat.run(600)), chat.status.phase) == (["a1", "pending"], "Healthy")
    assert all(words in wait_of(chat) for words in ("node a1", "cordoned", "allowDowntime"))
    assert wait_of(chat) in chat.status.message
    cluster.assert_idle()
    cluster.add_nodes({"a2": 1})
    assert nodes(chat.settle()) == ["a2"]


@routers
def test_allow_downtime_lets_it_go(cluster, traffic):
    chat = sole(cluster, {}, traffic=traffic)
    cluster.drain("a1")

    chat.run(60).edit_rollout(allowDowntime=True)

    assert nodes(chat.run(60)) == ["pending"]


@pytest.mark.parametrize(
    ("others", "label"), [({}, "standby"), ({"a2": 1}, "serving")], ids=["no room", "room"]
)
def test_an_evicted_sole_pod_gets_no_more_requests_if_its_replacement_waits_for_it(cluster, others, label):
    """kube-proxy falls back on terminating pods, so steady clients would keep it until drain.timeout."""
    chat = sole(cluster, others, rollout={"allowDowntime": True})
    [pod] = chat.pods()

    cluster.drain("a1")

    chat.until(lambda: "deletionTimestamp" in chat.manifest_of(pod)["metadata"]).run(3)
    assert chat.manifest_of(pod)["metadata"]["labels"]["vllmfleet.io/traffic"] == label


def test_a_drain_waits_for_an_operator_that_is_down(cluster):
    chat = sole(cluster, {"a2": 1})
    cluster.stop_operator()

    cluster.drain("a1")

    assert nodes(chat.run(600)) == ["a1"]
    cluster.start_operator()
    assert nodes(chat.settle()) == ["a2"]


@pytest.mark.parametrize("allowed", [1, 3, "100%"])
def test_replicas_that_share_the_node_never_all_go_at_once(cluster, allowed):
    chat = serving(cluster, {"a1": 3}, replicas=3, disruption={"maxUnavailable": allowed})
    cluster.add_nodes({"a2": 3})

    assert nodes(drain(cluster, chat, "a1")) == ["a2"] * 3
    assert all(serves for serves, _ in chat.trace)


@pytest.mark.parametrize("others", [{}, {"a2": 1}])
def test_an_uncordon_calls_the_move_off(cluster, others):
    chat = sole(cluster, others)
    [before] = chat.pods()
    cluster.drain("a1")
    assert len(chat.run(10).pods()) == 2

    cluster.reopen("a1")

    assert (chat.settle().pods(), wait_of(chat)) == ([before], "")


def test_cluster_autoscaler_may_start_and_the_move_outlasts_its_patience(cluster):
    chat = sole(cluster, {"a2": 1})
    assert chat.children("Pod")[0]["metadata"]["annotations"][SAFE_TO_EVICT] == "true"
    cluster.drain("a1", AUTOSCALER)
    chat.run(10)

    cluster.reopen("a1")

    assert nodes(chat.settle()) == ["a2"]


def test_what_a_user_has_pinned_stays(cluster):
    chat = sole(cluster, {"a2": 1}, disruption={"maxUnavailable": 0})

    cluster.drain("a1")

    assert nodes(chat.settle()) == ["a1"]
    assert SAFE_TO_EVICT not in chat.children("Pod")[0]["metadata"]["annotations"]


def test_a_users_own_word_to_cluster_autoscaler_stands(cluster):
    chat = sole(cluster, {}, podTemplate={"metadata": {"annotations": {SAFE_TO_EVICT: "false"}}})

    assert chat.children("Pod")[0]["metadata"]["annotations"][SAFE_TO_EVICT] == "false"


def test_a_cordon_moves_only_a_pod_that_no_drain_could_evict(cluster):
    chat = serving(cluster, {"a1": 2}, replicas=2)
    cluster.add_nodes({"a2": 2})

    cluster.cordon("a1")

    assert nodes(chat.settle()) == ["a1", "a1"]
    chat.edit(replicas=1)
    assert nodes(chat.settle()) == ["a2"]


def test_a_replacement_whose_node_is_drained_too_moves_on(cluster):
    chat = sole(cluster, {"a2": 1})
    cluster.drain("a1")
    chat.run(10)
    cluster.add_nodes({"a3": 1})

    assert nodes(drain(cluster, chat, "a2")) == ["a3"]


@routers
@pytest.mark.parametrize(("node", "left"), [("a1", "b1"), ("b1", "a1")], ids=["evicted", "gives way"])
def test_a_warm_pod_holds_up_no_drain(cluster, traffic, node, left):
    chat = mid_rollout(cluster, {}, traffic=traffic)
    chat.command("promoteFull")
    chat.until_phase("Healthy")

    drain(cluster, chat, node)

    assert (nodes(chat), chat.serving) == ([left], {"new": 1})


def test_a_warm_pod_gives_up_its_quota_for_the_replacement(cluster):
    chat = mid_rollout(cluster, {"c1": 1})
    cluster.set_quota({"requests.nvidia.com/gpu": 2})
    chat.command("promoteFull")
    chat.until_phase("Healthy")

    assert drain(cluster, chat, "b1").serving == {"new": 1}


@pytest.mark.parametrize("node", ["a1", "b1"])
def test_the_canary_gives_way_when_the_quota_is_full(cluster, node):
    chat = mid_rollout(cluster, {"c1": 1})
    cluster.set_quota({"requests.nvidia.com/gpu": 2})

    drain(cluster, chat.run(), node)

    assert weights(chat) == {"old": 90, "new": 10}


@routers
@pytest.mark.parametrize(("node", "image"), [("a1", "old"), ("b1", "new")])
def test_a_revisions_last_pod_moves_in_mid_rollout(cluster, traffic, node, image):
    chat = mid_rollout(cluster, {"c1": 1}, traffic=traffic)
    before, chat.trace[:] = weights(chat), []

    drain(cluster, chat, node)

    assert (nodes(chat, image), weights(chat), chat.status.phase) == (["c1"], before, "Paused")
    assert all(serves.keys() == {"old", "new"} for serves, _ in chat.trace)


@routers
@pytest.mark.parametrize(("room", "left"), [(2, {"old": 1, "new": 1}), (1, {"old": 1})])
def test_both_revisions_leave_one_node_and_the_stable_one_comes_first(cluster, traffic, room, left):
    chat = serving(cluster, {"a1": 2}, replicas=1, rollout=CANARY, traffic=traffic)
    chat.edit(image="new")
    chat.until_phase("Paused")
    cluster.add_nodes({"a2": room})

    assert drain(cluster, chat, "a1").serving == left


@routers
@pytest.mark.parametrize("node", ["a1", "b1"])
def test_with_no_room_the_canary_gives_way_until_there_is_some(cluster, traffic, node):
    chat = mid_rollout(cluster, {}, traffic=traffic)

    assert drain(cluster, chat, node).serving == {"old": 1}

    cluster.reopen(node)
    assert (chat.settle().serving, chat.status.phase) == ({"old": 1, "new": 1}, "Paused")


def test_the_weight_of_several_canaries_moves_when_they_have_no_room(cluster):
    chat = serving(cluster, {"a1": 4}, traffic=GATEWAY, rollout={"steps": [{"weight": 50}, {"pause": {}}]})
    cluster.add_nodes({"b1": 4})
    chat.edit(image="new", placement={"pools": ["b"]})
    chat.until_phase("Paused")

    assert weights(drain(cluster, chat, "b1")) == {"old": 100}


def test_an_old_pod_that_can_run_nowhere_else_hands_its_weight_over(cluster):
    chat = sole(cluster, {"b1": 1}, rollout=CANARY, traffic=GATEWAY, placement={"pools": ["a"]})
    chat.edit(image="new", placement={"pools": ["b"]})
    [old] = chat.until_phase("Paused").pods("old")

    cluster.cordon("a1")
    assert weights(chat.settle()) == {"new": 100}
    cluster.reopen("a1")
    assert (weights(chat.settle()), chat.pods("old")[0].uid) == ({"old": 90, "new": 10}, old.uid)

    assert drain(cluster, chat, "a1").serving == {"new": 1}
    assert chat.is_rolling


def test_a_cordon_that_takes_the_canarys_weight_is_not_held_against_the_build(cluster):
    chat = mid_rollout(cluster, {})
    cluster.cordon("b1")

    chat.run().command("promote")

    assert (weights(chat.run(4000)), chat.is_rolling) == ({"old": 100}, True)
    assert "b1" in chat.status.message
    cluster.reopen("b1")
    assert weights(chat.settle()) == {"old": 80, "new": 20}


def test_a_rollback_stops_no_pod_while_a_replacement_is_loading(cluster):
    rollout = {"steps": [{"weight": 50}, {"pause": {}}], "maxUnavailable": 1}
    chat = serving(cluster, {"a1": 3}, replicas=3, rollout=rollout)
    chat.edit(image="new")
    chat.until_phase("Paused")
    cluster.drain("a1")
    chat.run(30).command("abort")

    cluster.add_nodes({"a2": 1})

    assert sum(chat.run(10).serving.values()) == 2


@pytest.mark.parametrize("weight", [10, 50])
def test_a_cordon_before_the_canarys_first_weight_starts_no_loop(cluster, weight):
    rollout = {"steps": [{"weight": weight}, {"pause": {}}]}
    chat = serving(cluster, {"a1": 2, "a2": 2}, replicas=3, rollout=rollout, traffic=GATEWAY)
    chat.edit(image="new")
    chat.until(lambda: nodes(chat, "new") == ["a2"])
    cluster.cordon("a2")
    writes = len(cluster.writes)

    chat.run(40)

    assert len(cluster.writes) - writes < 40
    assert min(sum(serves.values()) for serves, _ in chat.trace) == 3
    cluster.drain("a1")
    assert sum(chat.settle().serving.values()) == 2  # As disruption.maxUnavailable allows.
    cluster.assert_idle()


def upgraded(cluster, *, is_cordoned):
    """Its pod is as release 42889e9 left it."""
    chat = sole(cluster, {"a2": 1})
    cluster.stop_operator()
    [pod] = chat.run().pods()
    cluster.api.patch("Pod", pod.name, "default", {"metadata": {"annotations": {MOVE_ON_CORDON: None}}})
    cluster.cordon("a1", is_cordoned)
    cluster.start_operator()
    return chat.settle()


def test_an_upgrade_moves_no_pod_whose_node_was_cordoned_already(cluster):
    chat = upgraded(cluster, is_cordoned=True)
    cluster.drain("a1")

    assert (nodes(chat.settle()), max(pods for _, pods in chat.trace)) == (["a1"], 1)
    [pod] = chat.pods()
    assert f"kubectl annotate pod {pod.name} -n default {MOVE_ON_CORDON}=true" in wait_of(chat)
    cluster.assert_idle()
    cluster.api.patch("Pod", pod.name, "default", {"metadata": {"annotations": {MOVE_ON_CORDON: "true"}}})
    assert nodes(chat.settle()) == ["a2"]


@pytest.mark.parametrize(("is_cordoned", "taint"), [(False, None), (True, KARPENTER)])
def test_a_drain_that_shows_after_the_upgrade_moves_the_pod(cluster, is_cordoned, taint):
    assert nodes(drain(cluster, upgraded(cluster, is_cordoned=is_cordoned), "a1", taint)) == ["a2"]
