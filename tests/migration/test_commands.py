"""pause, promote, abort, retry and undo, and a migration's deletion."""

import pytest

from tests.migration.fleet import EAGER, NEW, OLD, PIN, Fleet, both_modes, override, pair, single
from tests.rollout.cluster import stranger


@both_modes
def test_a_pause_holds_the_running_rollout_and_starts_no_other(mode):
    fleet = pair().start(mode, maxConcurrent=1).until_halfway("x")
    assert not fleet.command("promote").accepted
    fleet.command("pause")
    fleet.run(4)
    assert (fleet.status.phase, fleet.states["y"]) == ("Paused", "Ready")
    assert (fleet["x"].status.reason, fleet["x"].status.rollout.weight) == ("PausedByMigration", 50)
    assert not fleet["x"].command("promote").accepted
    fleet.command("promote")
    assert fleet.until_phase("Completed").images == {"x": NEW, "y": NEW}


@both_modes
def test_one_that_is_created_paused_only_plans(mode):
    fleet = single().start(mode, paused=True).run(2)
    assert (fleet.status.reason, fleet.states, fleet.most_at_once) == ("PausedInSpec", {"x": "Ready"}, 0)
    assert "spec.paused" in fleet.command("promote").message
    fleet.edit(paused=False)
    fleet.until_halfway("x")


@both_modes
def test_abort_keeps_those_that_have_moved_and_retry_goes_on(mode):
    fleet = pair().start(mode).until_halfway("y")
    fleet.command("abort")
    fleet.until_phase("Paused", "Aborted")
    assert (fleet.states, fleet.images) == ({"x": "Moved", "y": "Returned"}, {"x": NEW, "y": OLD})
    fleet.command("retry")
    assert fleet.until_phase("Completed").images == {"x": NEW, "y": NEW}


def test_promote_straight_after_abort_waits_for_those_that_return():
    fleet = single().start().until_halfway("x")
    fleet.command("abort")
    fleet.command("promote")
    assert fleet.status.reason == "Returning"
    assert fleet.until_phase("Completed").states == {"x": "Returned"}


@both_modes
@pytest.mark.parametrize("action", ["abort", "undo"])
@pytest.mark.parametrize("ticks", [None, 0, 2], ids=["waiting", "ordered", "rolling"])
def test_going_back_before_any_has_moved_ends_it(mode, action, ticks):
    fleet = single().start(mode, paused=ticks is None)
    fleet.reconcile()
    assert fleet.run(ticks or 0).command(action).accepted
    assert fleet.until_phase("RolledBack").run(2).images == {"x": OLD}
    if mode == "External":
        assert fleet.member("x").commit == "Revert"
        fleet.commit()
    assert (fleet.run(2)["x"].status.phase, fleet["x"].spec.image) == ("Healthy", OLD)
    assert fleet.member("x").commit is None


@both_modes
@pytest.mark.parametrize("when", ["during", "warm", "cold"])
def test_undo_serves_the_recorded_digest_though_the_tag_has_moved(mode, when):
    fleet = pair()
    original, digests = fleet["x"].fields, fleet["x"].digests
    fleet.start(mode, overrides=[override("x", engine=EAGER)], retireOldPools="Cordon")
    fleet.until_halfway("y") if when == "during" else fleet.until_phase("Completed")
    if when == "cold":
        assert fleet.outlast_keep_previous().cordoned
    fleet.pushes[OLD] = "another build"

    assert fleet.command("undo").accepted
    fleet.until_phase("RolledBack", "Undone").run(2)
    assert fleet.states == {"x": "Returned", "y": "Returned"}
    assert fleet["x"].digests == fleet["y"].digests == digests
    assert not fleet.cordoned
    if mode == "External":
        assert (fleet["x"].status.phase, fleet["x"].spec.image) == ("RolledBack", NEW)
        fleet.commit()
    assert (fleet.run(2)["x"].fields, fleet["x"].status.phase) == (original, "Healthy")
    assert fleet["x"].digests == digests
    assert not fleet.command("undo").accepted


def test_undo_keeps_later_edits_and_still_serves_the_recorded_digest():
    fleet = single()
    digests = fleet["x"].digests
    fleet.start().until_phase("Completed")["x"].edit(engine=EAGER)
    fleet.run().until(lambda: fleet["x"].status.phase == "Healthy")
    fleet.pushes[OLD] = "another build"
    fleet.command("undo")
    fleet.until_phase("RolledBack")
    assert (fleet["x"].digests, fleet["x"].fields["engine"]) == (digests, EAGER)


@both_modes
@pytest.mark.parametrize("trouble", ["gone", "cordoned", "full"])
def test_undo_waits_for_the_old_pool(mode, trouble):
    fleet = single().start(mode).until_phase("Completed").outlast_keep_previous()
    if trouble == "gone":
        del fleet.nodes["a1"]
    fleet.cordoned = {"a1": "somebody"} if trouble == "cordoned" else {}
    fleet.strangers = [stranger("a1", 3)] if trouble == "full" else []
    fleet.command("undo")
    fleet.run(2)
    assert (fleet.status.reason, fleet["x"].status.phase) == ("CannotReturn", "Healthy")
    assert fleet.images == {"x": NEW}
    fleet.nodes["a2"] = 2
    assert fleet.until_phase("RolledBack").images == {"x": OLD}


@both_modes
def test_undo_goes_last_first_within_max_concurrent_and_can_be_paused(mode):
    fleet = pair().start(mode).until_phase("Completed").outlast_keep_previous()
    fleet.command("undo")
    assert fleet.states == {"x": "Moved", "y": "Returning"}
    assert not fleet.command("abort").accepted
    fleet.command("pause")
    assert fleet.until_phase("Paused").run().states == {"x": "Moved", "y": "Returned"}
    fleet.command("promote")
    fleet.until_phase("RolledBack").command("retry")
    assert fleet.until_phase("Completed").images == {"x": NEW, "y": NEW}


@pytest.mark.parametrize("edit", [{"image": "example.com/vllm:later"}, {"pin": PIN}], ids=str)
def test_undo_spares_one_that_has_since_been_upgraded_or_pinned(edit):
    fleet = pair().start(maxConcurrent=2).until_phase("Completed")
    fleet["x"].edit(**edit)
    fields = fleet["x"].fields
    fleet.run().command("undo")
    assert "Left as they are: default/x" in fleet.until_phase("RolledBack").status.message
    assert (fleet["x"].fields, fleet.images["y"]) == (fields, OLD)


def test_undo_without_the_record_says_so_and_ends_once_the_old_values_are_back():
    fleet = single().start().until_phase("Completed").outlast_keep_previous()
    del fleet["x"].records[fleet.member("x").before.revision]
    fleet.command("undo")
    assert "by hand" in fleet.status.message
    fleet["x"].edit(**fleet.member("x").revert)
    assert fleet.until_phase("RolledBack").images == {"x": OLD}


def test_retry_calls_off_an_undo_that_cannot_go_on():
    fleet = single().start().until_phase("Completed").outlast_keep_previous()
    del fleet.nodes["a1"]
    fleet.command("undo")
    assert fleet.command("retry").accepted
    assert (fleet.status.phase, fleet.member("x").message) == ("Completed", "")


def test_a_command_that_cannot_be_meant_is_refused_with_its_cause():
    fleet = single().start()
    assert "metadata.uid" in fleet.command("abort", revision="another").message
    assert "takes only" in fleet.command("promoteFull").message
    assert "No deployment has been rolled back" in fleet.command("retry").message
    fleet.annotate("{")
    assert not fleet.status.last_command.accepted
    fleet.until_phase("Completed")
    assert {fleet.command(action).accepted for action in ("pause", "promote", "abort")} == {False}


@both_modes
def test_deleting_it_harms_no_running_rollout_and_starts_no_other(mode):
    fleet = pair().start(mode).until_halfway("x")
    fleet.migrations.clear()
    assert fleet.run(5).images == {"x": NEW, "y": OLD}
    if mode == "External":
        assert fleet["y"].status.reason == "AwaitingMigration"
        assert fleet["y"].command("promote").accepted
        fleet.until_halfway("y")


def test_deleting_it_while_paused_leaves_the_rollout_paused_until_promoted():
    fleet = single().start().run()
    fleet.command("pause")
    fleet.run().migrations.clear()
    assert fleet.run(3)["x"].status.reason == "PausedByMigration"
    fleet["x"].command("promote")
    fleet.until(lambda: fleet.images == {"x": NEW})


@both_modes
def test_deleting_it_on_the_way_back_lets_the_return_finish(mode):
    fleet = Fleet({"a1": 2, "b1": 2}, "x").start(mode).until_phase("Completed").outlast_keep_previous()
    fleet.command("undo")
    fleet.migrations.clear()
    assert fleet.run(5).images == {"x": OLD}
