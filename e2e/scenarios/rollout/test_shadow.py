"""Copies of clients' requests between real processes, and a node that is at fault."""

import json

import pytest

from e2e.framework.deployment import MODEL
from e2e.framework.load import Load
from e2e.framework.rollouts import ANY_SPEED, OLD, SHADOW, SMOKE, answers, checks, outcome, wait_for_only
from e2e.lab import wait_for
from e2e.lab.nodes import HARDWARE_ANNOTATION

PROMPT = "What do purple elephants eat?"
# A failure ends it as soon as it is sure, so the length only leaves room for a busy machine.
UNTIL_SURE = {"shadow": {"duration": "2m"}}


def test_a_build_that_refuses_real_requests_is_rolled_back_before_a_client_meets_it(
    lab, operator, chat, old_image
):
    lab.add_node("node", "h100")
    lab.kubectl("create", "secret", "generic", "keys", "-n", chat.namespace, "--from-literal=key=sesame")
    chat.apply(
        old_image.reference,
        engine={"apiKeySecretRef": {"name": "keys", "key": "key"}},
        rollout={"steps": [SMOKE, UNTIL_SURE], "thresholds": ANY_SPEED},
    ).wait_phase("Healthy")
    assert chat.ask(api_key="sesame")
    faults = {"LAB_ERROR_KIND": "400", "LAB_ERROR_TRIGGER": "purple elephants"}
    picky = lab.registry.push(f"{chat.namespace}/picky:1", env=faults)

    with Load(chat.url, MODEL, clients=4, prompt=PROMPT, headers={"Authorization": "Bearer sesame"}) as load:
        chat.edit(image=picky.reference)
        status = outcome(chat, "RolledBack", "ShadowFailed")

    assert (load.counts.lost, answers(load.counts)) == (0, {OLD: load.counts.sent})
    assert "purple" not in json.dumps([status, chat.events(), operator.log])
    [pod] = [pod for pod in chat.pods() if pod["metadata"]["labels"]["vllmfleet.io/traffic"] == "serving"]
    name = pod["metadata"]["name"]
    wait_for(
        "the copying to end",
        lambda: (
            "vllmfleet.io/copy" not in lab.api.get("Pod", name, chat.namespace)["metadata"]["annotations"]
        ),
    )


@pytest.mark.slow
def test_a_restart_after_the_api_key_was_rotated_is_compared_with_the_old_pod(lab, chat, image):
    lab.add_node("node", "h100")
    lab.kubectl("create", "secret", "generic", "keys", "-n", chat.namespace, "--from-literal=key=sesame")
    verify = {"verify": {"benchmark": {"requests": 12, "maxTokens": 8}}}
    rollout = {"steps": [verify, SHADOW], "thresholds": ANY_SPEED}
    engine = {"apiKeySecretRef": {"name": "keys", "key": "key"}}
    before = chat.apply(image.reference, engine=engine, rollout=rollout).wait_phase("Healthy")["stable"]
    lab.api.patch("Secret", "keys", chat.namespace, {"stringData": {"key": "barley"}})

    chat.cli("restart")

    status = outcome(chat, "Healthy")
    assert status["stable"]["revision"] != before["revision"]
    assert checks(status)["benchmarkThroughput"]["stable"]
    wait_for("the new key to work", lambda: chat.ask(api_key="barley"))


@pytest.mark.slow
def test_a_canary_leaves_a_node_whose_fabric_is_down(lab, chat, old_image, image):
    lab.add_node("first", "h100", gpus=1)
    chat.apply(old_image.reference, rollout={"steps": [SMOKE], "keepPrevious": "0s"}).wait_phase("Healthy")
    hardware = json.loads(lab.add_node("faulty", "h100")["metadata"]["annotations"][HARDWARE_ANNOTATION])
    annotations = {HARDWARE_ANNOTATION: json.dumps(hardware | {"fault": "802"})}
    lab.api.patch("Node", "faulty", None, {"metadata": {"annotations": annotations}})

    chat.edit(image=image.reference)

    assert "The node is faulty." in chat.wait_phase("Blocked", "FabricManagerNotReady")["message"]

    lab.add_node("sound", "h100")

    status = outcome(chat, "Healthy")
    wait_for_only(chat, status["stable"], 1)
    assert (status["stable"]["digest"], chat.pods()[0]["spec"]["nodeName"]) == (image.digest, "sound")
