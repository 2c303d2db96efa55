"""`kubectl drain` finishes, and no request is lost, when the node has a revision's last pod."""

import pytest

from e2e.framework.deployment import MODEL
from e2e.framework.load import Load
from e2e.framework.lossless import describe, lossless
from e2e.framework.rollouts import NEW, OLD, PAUSE, answers, outcome, through_gateway
from e2e.lab import wait_for

pytestmark = pytest.mark.slow

PROPAGATION = 3
DRAIN = {"propagation": f"{PROPAGATION}s", "timeout": "10m"}


def drain(lab, node):
    lab.kubectl("drain", node, "--delete-emptydir-data", "--timeout=4m")


def nodes(chat):
    return sorted(pod["spec"]["nodeName"] for pod in chat.ready_pods())


@pytest.fixture
def sole_replica(lab, chat, image):
    lab.add_node("first", "h100", gpus=1)
    chat.apply(image.reference, drain=DRAIN).wait_phase("Healthy")
    assert chat.ask()


@pytest.mark.usefixtures("sole_replica")
def test_a_sole_replica_is_replaced_before_its_node_is_drained(lab, chat):
    lab.add_node("second", "h100", gpus=1)

    with lossless(chat.url, "drain of a sole replica", propagation=PROPAGATION):
        drain(lab, "first")

    assert nodes(chat) == ["second"]


@pytest.mark.usefixtures("sole_replica")
def test_with_no_room_the_drain_waits_and_the_pod_serves_until_a_node_comes(lab, chat):
    with lossless(chat.url, "drain with no room", propagation=PROPAGATION):
        refused = lab.kubectl("drain", "first", "--delete-emptydir-data", "--timeout=8s", check=False)
        assert "disruption budget" in refused.stderr
        chat.wait_status("to say why", lambda status: "allowDowntime" in status["message"])
        assert nodes(chat) == ["first"]
        lab.add_node("second", "h100", gpus=1)
        drain(lab, "first")

    assert nodes(chat) == ["second"]


@pytest.mark.usefixtures("sole_replica")
def test_allow_downtime_lets_the_pod_go_once_its_streams_have_ended(lab, chat):
    lab.kubectl("cordon", "first")
    chat.wait_status("to say why", lambda status: "allowDowntime" in status["message"])
    streams = Load(chat.url, MODEL, clients=4, tokens=600, max_requests=4)

    with Load(chat.url, MODEL, deadline=5) as load, streams:
        assert load.wait_until(lambda counts: counts.whole >= 100).lost == 0
        chat.edit(rollout={"allowDowntime": True})
        chat.wait_status("to let it go", lambda status: "allowDowntime" not in status["message"])
        assert streams.counts.in_flight == 4
        drain(lab, "first")
        assert nodes(chat) == []
        answered = load.counts.whole
        lab.kubectl("uncordon", "first")
        load.wait_until(lambda counts: counts.whole >= answered + 100, timeout=120)

    print(f"allowDowntime: {describe(load.counts)}\n  no answer for {load.counts.longest_silence:.1f} s")
    assert streams.counts.whole == 4, describe(streams.counts)


def test_drains_finish_in_the_middle_of_a_rollout_behind_a_gateway(lab, chat, old_image, image):
    lab.add_node("first", "h100", gpus=1)
    traffic, url = through_gateway(lab), lab.start_gateway().url
    rollout = {"steps": [{"weight": 20}, PAUSE]}
    chat.apply(old_image.reference, traffic=traffic, drain=DRAIN, rollout=rollout).wait_phase("Healthy")
    lab.add_node("second", "h100", gpus=1)
    chat.edit(image=image.reference)
    outcome(chat, "Paused", "PauseStep")
    lab.add_node("third", "h100", gpus=1)
    assert chat.ask(url=url)

    with lossless(url, "drains in mid-rollout", propagation=PROPAGATION, chunked=True) as load:
        drain(lab, "first")
        assert (nodes(chat), chat.status["rollout"]["weight"]) == (["second", "third"], 20)
        drain(lab, "second")  # The canary has nowhere to go, so its weight moves.
        assert (nodes(chat), chat.status["rollout"]["weight"]) == (["third"], 0)
        lab.kubectl("uncordon", "first")
        wait_for("the canary to be back", lambda: chat.status["rollout"]["weight"] == 20, 120)

    assert answers(load.counts).keys() == {OLD, NEW}
    assert outcome(chat, "Paused", "PauseStep")
