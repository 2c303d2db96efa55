"""The command line's verbs, against the real operator."""

import json

import pytest

from e2e.framework.rollouts import PAUSE, SMOKE, outcome, roles, wait_for_only
from e2e.lab import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _node(lab, namespace):
    lab.add_node("node", "h100")


def watch(chat, timeout="3m"):
    return chat.cli("status", "--watch", f"--timeout={timeout}", check=False)


def history(chat):
    entries = json.loads(chat.cli("history", "-o", "json").stdout)["history"]
    return [(entry["digest"], entry["outcome"]) for entry in entries]


def test_watch_ends_as_the_rollout_does(lab, chat, old_image, image):
    crashing = lab.registry.push(f"{chat.namespace}/bad:1", env={"LAB_FAULT": "crash"})
    chat.apply(old_image.reference, rollout={"steps": [SMOKE]})
    assert watch(chat).returncode == 0

    chat.edit(image=crashing.reference)
    failed = watch(chat)
    assert failed.returncode == 1
    assert "exited with code 1" in failed.stdout + failed.stderr
    assert chat.cli("status", check=False).returncode == 1

    chat.edit(image=f"{image.reference}-typo")
    assert watch(chat, timeout="2s").returncode == 2

    chat.edit(image=image.reference)
    assert watch(chat).returncode == 0
    assert history(chat) == [
        (old_image.digest, "Promoted"),
        (crashing.digest, "RolledBack"),
        (image.digest, "Promoted"),
    ]


def test_pause_promote_abort_and_retry_steer_a_rollout(chat, old_image, image):
    steps = [{"weight": 50}, {"analyze": {"duration": "1h", "syntheticTraffic": False}}, PAUSE, PAUSE]
    old = chat.apply(old_image.reference, rollout={"steps": steps}).wait_phase("Healthy")["stable"]
    processes = chat.processes()
    assert chat.cli("promote", check=False).returncode == 1
    chat.edit(image=image.reference)
    chat.wait_phase("Progressing", "Analyzing")

    chat.cli("pause")
    assert outcome(chat, "Paused", "PausedByCommand")["rollout"]["weight"] == 50
    report = json.loads(chat.cli("status", "-o", "json").stdout)
    assert [step["state"] for step in report["steps"]][:3] == ["Done", "Current", "Pending"]
    assert [(pod["pool"], pod["traffic"]) for pod in report["pods"]] == [("h100", "serving")] * 2
    chat.cli("promote")
    assert chat.wait_phase("Progressing", "Analyzing")["rollout"]["step"] == 1
    chat.cli("promote")
    assert outcome(chat, "Paused", "PauseStep")["rollout"]["step"] == 2

    chat.cli("abort")
    outcome(chat, "RolledBack", "Aborted")
    assert chat.cli("promote", check=False).returncode == 1
    chat.cli("retry")
    assert chat.wait_phase("Progressing", "Analyzing")["rollout"]["step"] == 1
    chat.cli("promote", "--full")
    assert outcome(chat, "Healthy")["stable"]["digest"] == image.digest
    wait_for("the old pod to be warm", lambda: roles(chat)[old["revision"], "warm"])

    chat.cli("abort")
    # The very status that answers the command has the old pod serving again, at first beside the new one.
    status = chat.status
    assert (status["stable"]["revision"], status["summary"]["weight"]) == (old["revision"], "0%")
    assert status["readyReplicas"] in (1, 2)
    wait_for_only(chat, old, 1)
    assert chat.processes() == processes
    assert chat.get()["metadata"]["generation"] == 2


def test_undo_and_restart_keep_to_the_recorded_digest_after_the_tag_has_moved(
    lab, operator, chat, old_image, image
):
    chat.apply(old_image.reference, rollout={"steps": [], "keepPrevious": "0s"})
    old = chat.wait_phase("Healthy")["stable"]
    chat.edit(image=image.reference, engine={"maxModelLen": 2048})
    wait_for_only(chat, outcome(chat, "Healthy")["stable"], 1)
    wait_for("the old ReplicaSet to go", lambda: len(chat.children("ReplicaSet")) == 1)
    moved = lab.registry.push(old_image.reference.partition("/")[2], cuda="12.8.1")
    assert moved.digest != old_image.digest
    operator.restart()  # So that it remembers nothing of the tag.
    chat.edit(rollout={"steps": [PAUSE]})
    assert "undo" in chat.cli("abort", check=False).stdout

    chat.cli("undo")

    undone = outcome(chat, "Healthy")["stable"]
    assert (undone["revision"], undone["digest"]) == (old["revision"], old_image.digest)
    wait_for_only(chat, old, 1)
    assert chat.pods()[0]["spec"]["containers"][0]["image"].endswith(old_image.digest)
    assert "engine" not in chat.get()["spec"]

    chat.cli("restart")

    outcome(chat, "Paused", "PauseStep")
    chat.cli("promote")
    restarted = outcome(chat, "Healthy")["stable"]
    assert restarted["revision"] != old["revision"]
    assert [digest for digest, _ in history(chat)] == [
        old_image.digest,
        image.digest,
        *[old_image.digest] * 2,
    ]
