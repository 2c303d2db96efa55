"""A deployment's side of a CUDAMigration."""

from dataclasses import replace

import pytest

from tests.cluster.deployment import serving
from vllm_fleet.controllers.deployment import reconciler
from vllm_fleet.rollout.input import Direction
from vllm_fleet.rollout.machine import decide

SIGNAL = "example.com/signal"
QUICK = {"steps": [{"weight": 50}, {"pause": {"duration": "1m"}}], "keepPrevious": "1m"}


@pytest.fixture(autouse=True)
def signal_from_an_annotation(monkeypatch):
    """In place of a migration, so that each signal can come at any point of a rollout."""

    def directed(observed):
        signal = observed.deployment.metadata.annotations.get(SIGNAL)
        return decide(replace(observed, direction=Direction("cuda13", signal) if signal else None))

    monkeypatch.setattr(reconciler, "decide", directed)


def told(chat, signal):
    chat.edit_metadata(annotations={SIGNAL: signal})
    return chat.run()


def changed(cluster, signal):
    chat = told(serving(cluster, {"a1": 4}, replicas=2, rollout=QUICK), signal)
    chat.edit(image="new")
    return chat.run()


def moved(cluster):
    """With the old pods gone, and the old revision's hash."""
    chat = changed(cluster, "Go")
    old = chat.status.stable.revision
    return chat.until_phase("Healthy").run(120), old


@pytest.mark.parametrize("signal", ["Wait", "Pause"])
def test_a_change_waits_for_its_turn_and_takes_no_gpu(cluster, signal):
    chat = changed(cluster, signal)
    assert (chat.status.phase, chat.status.reason) == ("Paused", "AwaitingMigration")
    assert not chat.pods("new")
    assert told(chat, "Go").status.held_by is None
    assert chat.pods("new")


def test_a_held_deployment_still_scales(cluster):
    chat = changed(cluster, "Wait")
    chat.edit(replicas=3)
    assert chat.run(50).serving == {"old": 3}


@pytest.mark.parametrize("signal", ["Wait", None])
def test_the_hold_outlives_the_migration_and_ends_with_promote(cluster, signal):
    chat = told(changed(cluster, "Wait"), signal)
    assert chat.status.reason == "AwaitingMigration"
    assert chat.command("promote").accepted
    assert chat.until_phase("Healthy").serving == {"new": 2}


@pytest.mark.parametrize("image", ["old", "third"])
def test_an_orphaned_hold_ends_with_another_image(cluster, image):
    chat = told(changed(cluster, "Wait"), None)
    chat.edit(image=image)
    assert chat.until_phase("Healthy").serving == {image: 2}
    assert chat.status.held_by is None


def test_a_migration_lifts_only_its_own_pause(cluster):
    chat = told(changed(cluster, "Go"), "Pause")
    assert chat.status.reason == "PausedByMigration"
    assert told(chat, "Go").status.phase == "Progressing"
    chat.command("pause")
    assert told(told(chat, "Pause"), "Go").status.reason == "PausedByCommand"


def test_roll_back_serves_an_earlier_revision_without_a_gap_or_an_edit(cluster):
    chat, old = moved(cluster)
    chat.trace.clear()
    assert chat.command("rollBack", old).accepted
    assert chat.settle().serving == {"old": 2}
    assert (chat.status.phase, chat.status.reason) == ("RolledBack", "Undone")
    assert min(sum(pods.values()) for pods, _ in chat.trace) >= 2
    assert chat.command("retry").accepted
    assert chat.until_phase("Healthy").serving == {"new": 2}


def test_roll_back_is_refused_without_a_record_or_without_room(cluster):
    chat, old = moved(cluster)
    assert "no record" in chat.command("rollBack", "0123456789").message
    cluster.add_foreign_pod("a1", 2)
    chat.run()
    assert "short" in chat.command("rollBack", old).message
    assert chat.run().status.phase == "Healthy"
