"""pause, promote, abort, retry and undo, and a migration's deletion."""

import pytest

from tests.cluster.fleet import NEW, OLD, Fleet
from tests.migration.samples import EAGER, PIN, both_modes, override, pair, single
from vllm_fleet.api.commands import COMMAND_ANNOTATION

ANOTHER_BUILD = f"sha256:{'ef' * 32}"


@both_modes
def test_a_pause_holds_the_running_rollout_and_starts_no_other(cluster, mode):
    fleet = pair(cluster).start(mode, maxConcurrent=1).until_halfway("x")
    assert not fleet.command("promote").accepted
    fleet.command("pause")
    fleet.run(120)
    assert (fleet.status.phase, fleet.states["y"]) == ("Paused", "Ready")
    assert (fleet["x"].status.reason, fleet["x"].status.rollout.weight) == ("PausedByMigration", 50)
    assert not fleet["x"].command("promote").accepted
    fleet.command("promote")
    assert fleet.until_phase("Completed").images == {"x": NEW, "y": NEW}


@both_modes
def test_one_that_is_created_paused_only_plans(cluster, mode):
    fleet = single(cluster).start(mode, paused=True).run(60)
    assert (fleet.status.reason, fleet.states, fleet.most_at_once) == ("PausedInSpec", {"x": "Ready"}, 0)
    assert "spec.paused" in fleet.command("promote").message
    fleet.migration.edit(paused=False)
    fleet.until_halfway("x")


@both_modes
def test_abort_keeps_those_that_have_moved_and_retry_goes_on(cluster, mode):
    fleet = pair(cluster).start(mode).until_halfway("y")
    fleet.command("abort")
    fleet.until_phase("Paused", "Aborted")
    assert (fleet.states, fleet.images) == ({"x": "Moved", "y": "Returned"}, {"x": NEW, "y": OLD})
    fleet.command("retry")
    assert fleet.until_phase("Completed").images == {"x": NEW, "y": NEW}


def test_promote_straight_after_abort_waits_for_those_that_return(cluster):
    fleet = single(cluster).start().until_halfway("x")
    with cluster.stalled("deployments"):
        fleet.command("abort")
        fleet.command("promote")
    assert fleet.status.reason == "Returning"
    assert fleet.until_phase("Completed").states == {"x": "Returned"}


@both_modes
@pytest.mark.parametrize("action", ["abort", "undo"])
@pytest.mark.parametrize("when", ["waiting", "ordered", "rolling"])
def test_going_back_before_any_has_moved_ends_it(cluster, mode, action, when):
    fleet = single(cluster).start(mode, paused=when == "waiting")
    if when == "rolling":
        fleet.until_halfway("x")
    with cluster.stalled("deployments"):
        assert fleet.run().command(action).accepted
    assert fleet.until_phase("RolledBack").run(60).images == {"x": OLD}
    if mode == "External":
        assert fleet.member("x").commit == "Revert"
        fleet.commit()
    assert (fleet.run(60)["x"].status.phase, fleet["x"].spec.image) == ("Healthy", OLD)
    assert fleet.member("x").commit is None


@both_modes
@pytest.mark.parametrize("when", ["during", "warm", "cold"])
def test_undo_serves_the_recorded_digest_though_the_tag_has_moved(cluster, mode, when):
    fleet = pair(cluster)
    original, digests = fleet["x"].fields, fleet["x"].digests
    fleet.start(mode, overrides=[override("x", engine=EAGER)], retireOldPools="Cordon")
    fleet.until_halfway("y") if when == "during" else fleet.until_phase("Completed")
    if when == "cold":
        assert fleet.outlast_keep_previous().cluster.cordoned
    cluster.registry.push(OLD, ANOTHER_BUILD, is_old=True)

    assert fleet.command("undo").accepted
    fleet.until_phase("RolledBack", "Undone").run(60)
    assert fleet.states == {"x": "Returned", "y": "Returned"}
    assert fleet["x"].digests == fleet["y"].digests == digests
    assert not cluster.cordoned
    if mode == "External":
        assert (fleet["x"].status.phase, fleet["x"].spec.image) == ("RolledBack", NEW)
        fleet.commit()
    assert (fleet.run(60)["x"].fields, fleet["x"].status.phase) == (original, "Healthy")
    assert fleet["x"].digests == digests
    assert not fleet.command("undo").accepted


def test_undo_keeps_later_edits_and_still_serves_the_recorded_digest(cluster):
    fleet = single(cluster)
    digests = fleet["x"].digests
    fleet.start().until_phase("Completed")["x"].edit(engine=EAGER)
    fleet.run().until(lambda: fleet["x"].status.phase == "Healthy")
    cluster.registry.push(OLD, ANOTHER_BUILD, is_old=True)
    cluster.registry.latency = 5  # Meanwhile its status names no target.
    fleet.command("undo")
    fleet.until_phase("RolledBack")
    assert (fleet["x"].digests, fleet["x"].fields["engine"]) == (digests, EAGER)


@both_modes
@pytest.mark.parametrize("trouble", ["gone", "cordoned", "full"])
def test_undo_waits_for_the_old_pool(cluster, mode, trouble):
    fleet = single(cluster).start(mode).until_phase("Completed").outlast_keep_previous()
    if trouble == "gone":
        cluster.delete_node("a1")
    elif trouble == "cordoned":
        cluster.cordon("a1")
    else:
        cluster.add_foreign_pod("a1", 3)
    fleet.command("undo")
    fleet.run(60)
    assert (fleet.status.reason, fleet["x"].status.phase) == ("CannotReturn", "Healthy")
    assert fleet.images == {"x": NEW}
    cluster.add_nodes({"a2": 2})
    assert fleet.until_phase("RolledBack").images == {"x": OLD}


@both_modes
def test_undo_goes_last_first_within_max_concurrent_and_can_be_paused(cluster, mode):
    fleet = pair(cluster).start(mode).until_phase("Completed").outlast_keep_previous()
    fleet.command("undo")
    assert fleet.states == {"x": "Moved", "y": "Returning"}
    assert not fleet.command("abort").accepted
    fleet.command("pause")
    assert fleet.until_phase("Paused").run().states == {"x": "Moved", "y": "Returned"}
    fleet.command("promote")
    fleet.until_phase("RolledBack").command("retry")
    assert fleet.until_phase("Completed").images == {"x": NEW, "y": NEW}


@pytest.mark.parametrize("edit", [{"image": "example.com/vllm:later"}, {"pin": PIN}], ids=str)
def test_undo_spares_one_that_has_since_been_upgraded_or_pinned(cluster, edit):
    fleet = pair(cluster).start(maxConcurrent=2).until_phase("Completed")
    fleet["x"].edit(**edit)
    fields = fleet["x"].fields
    fleet.run().command("undo")
    assert "Left as they are: default/x" in fleet.until_phase("RolledBack").status.message
    assert (fleet["x"].fields, fleet.images["y"]) == (fields, OLD)


def test_undo_without_the_record_says_so_and_ends_once_the_old_values_are_back(cluster):
    fleet = single(cluster).start().until_phase("Completed").outlast_keep_previous()
    cluster.api.delete("ControllerRevision", f"x-{fleet.member('x').before.revision}", "default")
    fleet.command("undo")
    assert "by hand" in fleet.status.message
    fleet["x"].edit(**fleet.member("x").revert)
    assert fleet.until_phase("RolledBack").images == {"x": OLD}


def test_retry_calls_off_an_undo_that_cannot_go_on(cluster):
    fleet = single(cluster).start().until_phase("Completed").outlast_keep_previous()
    cluster.delete_node("a1")
    fleet.command("undo")
    assert fleet.command("retry").accepted
    assert (fleet.status.phase, fleet.member("x").message) == ("Completed", "")


def test_a_command_that_cannot_be_meant_is_refused_with_its_cause(cluster):
    fleet = single(cluster).start()
    assert "metadata.uid" in fleet.command("abort", revision="another").message
    assert "takes only" in fleet.command("promoteFull").message
    assert "No deployment has been rolled back" in fleet.command("retry").message
    fleet.migration.edit_metadata(annotations={COMMAND_ANNOTATION: "{"})
    assert not fleet.run().status.last_command.accepted
    fleet.until_phase("Completed")
    assert {fleet.command(action).accepted for action in ("pause", "promote", "abort")} == {False}


@both_modes
def test_deleting_it_harms_no_running_rollout_and_starts_no_other(cluster, mode):
    fleet = pair(cluster).start(mode).until_halfway("x")
    fleet.delete_migration()
    assert fleet.run(150).images == {"x": NEW, "y": OLD}
    if mode == "External":
        assert fleet["y"].status.reason == "AwaitingMigration"
        assert fleet["y"].command("promote").accepted
        fleet.until_halfway("y")


def test_deleting_it_while_paused_leaves_the_rollout_paused_until_promoted(cluster):
    fleet = single(cluster).start().run()
    fleet.command("pause")
    fleet.run().delete_migration()
    assert fleet.run(90)["x"].status.reason == "PausedByMigration"
    fleet["x"].command("promote")
    fleet.until(lambda: fleet.images == {"x": NEW})


@both_modes
def test_deleting_it_on_the_way_back_lets_the_return_finish(cluster, mode):
    fleet = (
        Fleet(cluster, {"a1": 2, "b1": 2}, "x").start(mode).until_phase("Completed").outlast_keep_previous()
    )
    fleet.command("undo")
    fleet.delete_migration()
    assert fleet.run(150).images == {"x": OLD}
