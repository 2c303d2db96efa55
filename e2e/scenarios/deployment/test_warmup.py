"""What comes before a new pod, and what becomes of an old one."""

import pytest

from e2e.framework.deployment import MODEL, Deployment
from e2e.framework.rollouts import outcome, results, roles, wait_for_only
from e2e.lab import wait_for

pytestmark = pytest.mark.slow


def test_the_weights_are_fetched_before_a_new_pod_exists(lab, chat, old_image, image):
    lab.add_node("old", "h100-r575", driver="575.57.08")
    model = {"name": MODEL, "cache": {"hostPath": "/mnt/models"}}
    env = [{"name": "LAB_HUB_SECONDS", "value": "2"}]
    chat.apply(old_image.reference, model=model, env=env, rollout={"steps": []}).wait_phase("Healthy")
    lab.add_node("new", "h100-r580")
    snapshots = lab.layout.host_path("new", f"/mnt/models/lab-hub/{MODEL}")

    chat.edit(image=image.reference)

    new = chat.wait_phase("Progressing", "WarmingUp")["target"]["revision"]
    wait_for("a new pod", lambda: any(revision == new for revision, _ in roles(chat)))
    assert any(snapshots.glob("*/model-00002-of-00002.safetensors"))
    assert results(outcome(chat, "Healthy"))["warmUp"] == "Pass"
    wait_for("the Job to go", lambda: not lab.api.list("Job", chat.namespace))


def test_a_claim_that_cannot_attach_to_both_pools_is_reported(lab, chat, old_image, image, claim):
    lab.add_node("old", "h100-r575", driver="575.57.08")
    model = {"name": MODEL, "cache": {"persistentVolumeClaim": claim}}
    chat.apply(old_image.reference, model=model, rollout={"steps": []}).wait_phase("Healthy")
    processes = chat.processes()
    lab.add_node("new", "h100-r580")

    chat.edit(image=image.reference)

    assert "ReadWriteOnce and in use on old" in chat.wait_phase("Blocked", "VolumeCannotAttach")["message"]
    assert chat.processes() == processes
    assert lab.api.list("Job", chat.namespace) == []
    chat.edit(model={"cache": None})
    assert outcome(chat, "Healthy")["stable"]["pools"] == ["h100-r580"]


def test_a_warm_revision_gives_way_to_another_deployments_pending_pod(lab, chat, old_image, image):
    lab.add_node("node", "h100", gpus=2)
    old = chat.apply(old_image.reference, rollout={"steps": []}).wait_phase("Healthy")["stable"]
    chat.edit(image=image.reference)
    new = outcome(chat, "Healthy")["stable"]
    wait_for("the old pod to be warm", lambda: roles(chat)[old["revision"], "warm"])
    processes = chat.processes()

    Deployment(lab, chat.namespace, "other").apply(image.reference).wait_phase("Healthy")

    wait_for_only(chat, new, 1)
    assert chat.processes() < processes
    assert chat.status["phase"] == "Healthy"
