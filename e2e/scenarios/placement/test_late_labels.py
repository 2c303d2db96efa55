"""A node joins a declared pool with no labels, gets a pod, and turns out to have an old driver."""

import pytest

from e2e.framework.lossless import lossless
from e2e.lab import wait_for
from e2e.lab.hardware import CARDS, discovery_labels

pytestmark = pytest.mark.slow

PROPAGATION = 3
DRAIN = {"propagation": f"{PROPAGATION}s", "timeout": "10m"}


def wait_for_pods_on(chat, *nodes):
    def are_there():
        pods = chat.children("Pod")
        return pods == chat.ready_pods() and sorted(pod["spec"]["nodeName"] for pod in pods) == list(nodes)

    wait_for(f"ready pods on {nodes} alone", are_there, timeout=180)


def test_a_serving_pod_moves_when_the_labels_appear_and_loses_no_request(lab, chat, old_image, policy):
    policy(pools=[{"name": "h100", "product": "H100", "driver": "580"}])
    # A driver of the same CUDA major lets the pod start, and may fail it at any time.
    lab.add_node("stray", "h100", driver="535.104.05", spelling="none", gpus=1)
    chat.apply(old_image.reference, drain=DRAIN).wait_phase("Healthy")
    lab.add_node("good", "h100", spelling="none", gpus=1)
    assert chat.ask()

    with lossless(chat.url, "a move off an old driver", propagation=PROPAGATION):
        labels = discovery_labels(CARDS["H100"], "535.104.05", 1, "both")
        lab.api.patch("Node", "stray", None, {"metadata": {"labels": labels}})
        wait_for_pods_on(chat, "good")


def test_without_labels_the_crash_rules_out_the_node_and_loses_no_request(lab, chat, image, policy):
    policy(pools=[{"name": "h100", "product": "H100", "driver": "580"}])
    lab.add_node("first", "h100", spelling="none", gpus=1)
    chat.apply(image.reference, drain=DRAIN).wait_phase("Healthy")
    lab.add_node("stray", "h100", driver="535.104.05", spelling="none")
    assert chat.ask()

    with lossless(chat.url, "a crash on an old driver", propagation=PROPAGATION):
        chat.edit(replicas=2)
        [learned] = chat.wait_status("to learn", lambda status: status.get("learned"), timeout=180)["learned"]
        lab.add_node("second", "h100", spelling="none", gpus=1)
        wait_for_pods_on(chat, "first", "second")

    assert (learned["cause"], learned["nodeLabels"]) == ("DriverTooOld", {"kubernetes.io/hostname": "stray"})
