"""A node joins a declared pool with no labels, gets a pod, and turns out to have an old driver."""

import pytest

from e2e.lab.hardware import CARDS, discovery_labels
from tests.cluster.deployment import Deployment
from tests.rollout.test_gateway import GATEWAY
from tests.rollout.test_learning import TOO_OLD
from tests.rollout.test_overlap import LoadBalancer
from vllm_fleet.compat.affinity.selectors import HOSTNAME


def discovered(driver):
    return discovery_labels(CARDS["H100"], driver, 1, "both")


def join(cluster, name, gpus=1):
    cluster.add_nodes({name: gpus})
    cluster.api.patch("Node", name, None, {"metadata": {"labels": dict.fromkeys(discovered("580.65.06"))}})


def discover(cluster, name, driver="470.57.02"):
    cluster.api.patch("Node", name, None, {"metadata": {"labels": discovered(driver)}})


def declared(cluster, nodes, *, autoscaled=False, **spec):
    """The image `new` cannot start on a node with x in its name."""
    cluster.declare_pools({"name": "a", "product": "H100", "driver": "580", "autoscaled": autoscaled})
    cluster.kubelet.fail_on("new", "x", TOO_OLD)
    for name, gpus in nodes.items():
        join(cluster, name, gpus)
    return Deployment(cluster, **{"image": "new", "replicas": 1, "rollout": {"steps": []}} | spec)


def nodes_of(chat, image=None):
    return sorted(pod.node or "" for pod in chat.pods(image))


def ruled_out(chat):
    return [each.node_labels.get(HOSTNAME, "the pool") for each in chat.status.learned or ()]


@pytest.mark.parametrize("autoscaled", [False, True])
def test_a_loading_pod_moves_as_soon_as_the_labels_appear(cluster, autoscaled):
    chat = declared(cluster, {"a1": 1}, autoscaled=autoscaled).run(5)
    assert nodes_of(chat) == ["a1"]

    discover(cluster, "a1")
    assert nodes_of(chat.run()) == [""]

    join(cluster, "a2")
    assert nodes_of(chat.until_phase("Healthy")) == ["a2"]


@pytest.mark.parametrize("traffic", [{}, GATEWAY])
@pytest.mark.parametrize("replicas", [1, 2])
def test_a_serving_pod_goes_once_its_replacement_has_taken_over(cluster, replicas, traffic):
    chat = declared(cluster, {"a1": 2}, replicas=replicas, traffic=traffic).until_phase("Healthy").run(20)
    balancer = LoadBalancer(cluster, chat)

    discover(cluster, "a1")
    assert nodes_of(chat.run(100)) == ["", *["a1"] * replicas]
    join(cluster, "a2", 2)

    assert (nodes_of(chat.settle()), balancer.fewest) == (["a2"] * replicas, replicas)
    cluster.assert_idle()


def test_a_pod_stays_if_the_other_driver_suits_it_or_only_the_declaration_changes(cluster):
    chat = declared(cluster, {"a1": 1, "a2": 1}, replicas=2).until_phase("Healthy")
    pods = chat.pods()
    cluster.add_nodes({"b1": 2})

    discover(cluster, "a1", "595.45.04")
    cluster.oldest_drivers |= dict.fromkeys(cluster.oldest_drivers, 0)
    cluster.declare_pools({"name": "a", "product": "H100", "driver": "470"})

    assert [pod.name for pod in chat.run(100).pods()] == [pod.name for pod in pods]


@pytest.mark.parametrize("autoscaled", [False, True])
def test_without_labels_the_crash_rules_out_the_node_though_its_pool_serves(cluster, autoscaled):
    chat = declared(cluster, {"a1": 1}, autoscaled=autoscaled).until_phase("Healthy")
    join(cluster, "ax", 8)

    chat.edit(replicas=2)
    assert (ruled_out(chat.run(30)), nodes_of(chat)) == (["ax"], ["", "a1"])

    join(cluster, "a2")
    assert nodes_of(chat.until_phase("Healthy")) == ["a1", "a2"]


def test_a_canary_that_meets_the_node_first_does_not_condemn_the_pool(cluster):
    chat = declared(cluster, {"a1": 2}, image="old").until_phase("Healthy")
    join(cluster, "ax", 8)

    chat.edit(image="new")

    assert (nodes_of(chat.run().until_phase("Healthy"), "new"), ruled_out(chat)) == (["a1"], ["ax"])


@pytest.mark.parametrize("is_rollout", [False, True])
def test_an_autoscaled_pool_is_asked_for_another_node_and_a_gone_one_is_not_named(cluster, is_rollout):
    chat = declared(cluster, {"a1": 1}, autoscaled=True, image="old" if is_rollout else "new")
    chat.until_phase("Healthy")
    join(cluster, "ax")
    if is_rollout:
        cluster.reserve("a1")
        chat.edit(image="new")
    else:
        cluster.lose_node("a1", noticed_within=3)
    assert (ruled_out(chat.run(60)), nodes_of(chat, "new")) == (["ax"], [""])

    cluster.delete_node("ax")
    [pending] = chat.run().pods("new")
    assert HOSTNAME not in str(chat.manifest_of(pending)["spec"]["affinity"])

    join(cluster, "a2")
    assert nodes_of(chat.until_phase("Healthy"), "new") == ["a2"]


def test_the_pool_is_ruled_out_once_node_after_node_has_failed(cluster):
    chat = declared(cluster, {f"ax{index}": 1 for index in range(10)}).run(120)

    assert (ruled_out(chat), chat.status.phase) == (["ax0", "ax1", "ax2", "ax3", "the pool"], "Blocked")


def test_more_than_eight_bad_nodes_are_ruled_out_of_a_pool_that_serves(cluster):
    chat = declared(cluster, {"a1": 1}).until_phase("Healthy")
    for index in range(10):
        join(cluster, f"ax{index}")

    chat.edit(replicas=2)

    assert (len(ruled_out(chat.run(200))), nodes_of(chat)) == (10, ["", "a1"])
