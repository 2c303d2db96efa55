"""A deployment's side of a CUDAMigration."""

import pytest

from tests.rollout.cluster import TICK, serving, stranger
from vllm_fleet.rollout.input import Direction

QUICK = {"steps": [{"weight": 50}, {"pause": {"duration": "1m"}}], "keepPrevious": "1m"}


def told(cluster, signal):
    cluster.overrides = {"direction": Direction("cuda13", signal) if signal else None}
    return cluster.run()


def changed(signal):
    cluster = told(serving({"a1": 4}, replicas=2, rollout=QUICK), signal)
    cluster.edit(image="new")
    return cluster.run()


def moved():
    """With the old pods gone, and the old revision's hash."""
    cluster = changed("Go")
    old = cluster.status.stable.revision
    cluster.until_phase("Healthy").now += 12 * TICK
    return cluster.run(5), old


@pytest.mark.parametrize("signal", ["Wait", "Pause"])
def test_a_change_waits_for_its_turn_and_takes_no_gpu(signal):
    cluster = changed(signal)
    assert (cluster.status.phase, cluster.status.reason) == ("Paused", "AwaitingMigration")
    assert not cluster.pods("new")
    assert told(cluster, "Go").status.held_by is None
    assert cluster.pods("new")


def test_a_held_deployment_still_scales():
    cluster = changed("Wait")
    cluster.edit(replicas=3)
    assert cluster.run(5).serving == {"old": 3}


@pytest.mark.parametrize("signal", ["Wait", None])
def test_the_hold_outlives_the_migration_and_ends_with_promote(signal):
    cluster = told(changed("Wait"), signal)
    assert cluster.status.reason == "AwaitingMigration"
    assert cluster.command("promote").accepted
    assert cluster.until_phase("Healthy").serving == {"new": 2}


@pytest.mark.parametrize("image", ["old", "third"])
def test_an_orphaned_hold_ends_with_another_image(image):
    cluster = told(changed("Wait"), None)
    cluster.edit(image=image)
    assert cluster.until_phase("Healthy").serving == {image: 2}
    assert cluster.status.held_by is None


def test_a_migration_lifts_only_its_own_pause():
    cluster = told(changed("Go"), "Pause")
    assert cluster.status.reason == "PausedByMigration"
    assert told(cluster, "Go").status.phase == "Progressing"
    cluster.command("pause")
    assert told(told(cluster, "Pause"), "Go").status.reason == "PausedByCommand"


def test_roll_back_serves_an_earlier_revision_without_a_gap_or_an_edit():
    cluster, old = moved()
    cluster.trace.clear()
    assert cluster.command("rollBack", old).accepted
    assert cluster.settle().serving == {"old": 2}
    assert (cluster.status.phase, cluster.status.reason) == ("RolledBack", "Undone")
    assert min(sum(pods.values()) for pods, _ in cluster.trace) >= 2
    assert cluster.command("retry").accepted
    assert cluster.until_phase("Healthy").serving == {"new": 2}


def test_roll_back_is_refused_without_a_record_or_without_room():
    cluster, old = moved()
    assert "no record" in cluster.command("rollBack", "0123456789").message
    cluster.strangers = [stranger("a1", 2)]
    assert "short" in cluster.command("rollBack", old).message
    assert cluster.run().status.phase == "Healthy"
