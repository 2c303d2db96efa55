"""While the stable revision's pods are missing, those of another revision may be all that clients have."""

import pytest

from tests.cluster.deployment import serving
from tests.rollout.test_drains import CANARY, drain, nodes, routers, sole

ON_A, ON_B = ({"placement": {"pools": [pool]}} for pool in "ab")
BRIEFLY_WARM = 60


def promoted(cluster, new_nodes, *, moves=True, rollout=None, **spec):
    """The warm pods fill a1."""
    replicas = sum(new_nodes.values())
    spec |= {"replicas": replicas, "rollout": {"steps": []} | (rollout or {})} | (ON_A if moves else {})
    chat = serving(cluster, {"a1": replicas}, **spec)
    cluster.add_nodes(new_nodes)
    chat.edit(image="new", **ON_B if moves else {})
    return chat.until(lambda: chat.status.previous).run(20)


def warm(cluster, **spec):
    chat = promoted(cluster, {"b1": 1}, **spec)
    cluster.lose_node("b1", noticed_within=3)
    return chat.run(20)


def expired(cluster, **spec):
    return warm(cluster, rollout={"keepPrevious": f"{BRIEFLY_WARM}s"}, **spec).run(3 * BRIEFLY_WARM)


def aborted(cluster, **spec):
    """The canary is on a1, and the old pool is lost."""
    chat = serving(cluster, {"b1": 1}, replicas=1, rollout=CANARY, **ON_B | spec)
    cluster.add_nodes({"a1": 1})
    chat.edit(image="new", **ON_A)
    chat.until_phase("Paused")
    cluster.lose_node("b1", noticed_within=3)
    chat.run(20).command("abort")
    return chat.run(20)


stand_ins = pytest.mark.parametrize("standing_in", [warm, expired, aborted])


@routers
@pytest.mark.parametrize(("replicas", "in_the_end"), [(1, {"old": 1}), (3, {"new": 3})])
def test_warm_pods_serve_before_they_give_up_their_gpus(cluster, traffic, replicas, in_the_end):
    chat = promoted(cluster, {"b1": replicas}, moves=False, traffic=traffic)

    cluster.lose_node("b1", noticed_within=3)

    fewest = max(replicas - 1, 1)
    assert chat.run().serving == {"old": fewest}
    chat.trace.clear()
    assert chat.settle().serving == in_the_end
    assert all(sum(serves.values()) >= fewest for serves, _ in chat.trace)
    cluster.assert_idle()


@routers
@pytest.mark.parametrize(("left", "then"), [(1, {"new": 1, "old": 3}), (2, {"new": 2})])
def test_warm_pods_help_once_more_than_half_are_lost(cluster, traffic, left, then):
    chat = promoted(cluster, {"b1": 4 - left, "b2": left}, traffic=traffic)

    cluster.lose_node("b1", noticed_within=3)

    assert chat.settle().serving == then
    cluster.add_nodes({"b3": 4})
    assert chat.settle().serving == {"new": 4}


@routers
@stand_ins
@pytest.mark.parametrize("is_operator_up", [True, False])
def test_a_pod_that_stands_in_is_replaced(cluster, traffic, standing_in, is_operator_up):
    chat = standing_in(cluster, traffic=traffic)
    [pod], before = [pod for pod in chat.pods() if pod.serves], chat.serving
    cluster.add_nodes({"a2": 1})
    if not is_operator_up:
        cluster.stop_operator()

    chat.run().delete_pod(pod)

    assert chat.settle().serving == before
    assert chat.weights.keys() <= {pod.revision}
    cluster.start_operator()
    cluster.add_nodes({"b2": 1})
    assert chat.settle().serving.keys().isdisjoint(before)
    cluster.assert_idle()


@routers
@stand_ins
def test_a_pod_that_stands_in_moves_for_a_drain(cluster, traffic, standing_in):
    chat = standing_in(cluster, traffic=traffic)
    [image] = chat.serving
    cluster.add_nodes({"a2": 1})
    chat.trace.clear()

    assert nodes(drain(cluster, chat, "a1"), image) == ["a2"]
    assert all(serves for serves, _ in chat.trace)
    cluster.assert_idle()


@pytest.mark.parametrize(("steps", "then"), [([], {"new": 1}), ([{"verify": {}}], {})])
def test_a_pod_that_is_replaced_in_place_needs_the_operator_only_for_its_checks(cluster, steps, then):
    chat = sole(cluster, {}, rollout={"steps": steps, "allowDowntime": True, "maxUnavailable": 1})
    chat.edit(image="new")
    chat.until(lambda: chat.pods("new"))

    cluster.stop_operator()

    assert chat.settle().serving == then


@pytest.mark.parametrize(
    ("steps", "image", "serves"),
    [
        ([{"verify": {}}, {"pause": {}}], "new", "old"),
        ([{"verify": {}}, {"shadow": {}}], "paused", "old"),
        ([{"verify": {}}, {"shadow": {}}, {"weight": 50}, {"pause": {}}], "new", "new"),
    ],
    ids=["a pause step", "a person's pause", "no pause"],
)
def test_an_idle_canary_does_not_keep_the_last_gpu_from_a_lost_pods_replacement(
    cluster, steps, image, serves
):
    chat = serving(cluster, {"a1": 1}, replicas=1, rollout={"steps": steps})
    cluster.add_nodes({"a2": 1})
    chat.edit(image=image)
    chat.until_step(1)
    if image == "paused":
        chat.command("pause")

    cluster.delete_node("a1")

    assert chat.run(200).settle().serving == {serves: 1}
