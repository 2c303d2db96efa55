"""A migration comes back from a backup as Velero restores it: no status, and new UIDs all round."""

import pytest

from tests.cluster import backup
from tests.cluster.fleet import NEW, OLD
from tests.migration.samples import both_modes, pair, single
from tests.rollout.test_restore import restore
from vllm_fleet.clients.kube.errors import Forbidden


def saved(resource):
    live = resource.get()
    metadata = {key: live["metadata"].get(key) for key in ("name", "namespace", "annotations")}
    kept = {key: live[key] for key in ("apiVersion", "kind", "spec")}
    return kept | {"metadata": {key: value for key, value in metadata.items() if value}}


def restore_all(fleet):
    """The migration comes first, as in Velero's order."""
    cluster, migration = fleet.cluster, saved(fleet.migration)
    cluster.stop_operator()
    fleet.run(1).migration.delete()
    cluster.api.create(migration)
    restore_deployments(fleet)


def restore_deployments(fleet):
    listeners, fleet.cluster.on_change = fleet.cluster.on_change, []
    for each in fleet.deployments.values():
        restore(fleet.cluster, each)
        fleet.run()
    fleet.run(150).cluster.on_change = listeners


@both_modes
@pytest.mark.parametrize("restored", [restore_all, restore_deployments])
def test_a_completed_migration_can_still_be_undone(cluster, mode, restored):
    fleet = single(cluster)
    digests = fleet["x"].digests
    fleet.start(mode).until_phase("Completed").run()

    restored(fleet)

    assert (fleet.status.phase, fleet.states) == ("Completed", {"x": "Moved"})
    assert fleet.command("undo").accepted
    assert fleet.until_phase("RolledBack")["x"].digests == digests


def test_one_that_was_undone_does_not_move_again(cluster):
    fleet = single(cluster).start().until_phase("Completed")
    fleet.command("undo")
    restore_all(fleet.until_phase("RolledBack").run())
    assert (fleet.run(300).status.phase, fleet.images) == ("RolledBack", {"x": OLD})


@both_modes
def test_one_that_was_paused_halfway_stays_so_and_then_goes_on(cluster, mode):
    fleet = pair(cluster).start(mode).until_halfway("y")
    fleet.command("pause")

    restore_all(fleet.run())

    assert (fleet.status.reason, fleet.states) == ("PausedByCommand", {"x": "Moved", "y": "Moving"})
    fleet.command("promote")
    assert fleet.until_phase("Completed").images == {"x": NEW, "y": NEW}


def test_it_waits_an_hour_for_deployments_that_are_restored_later(cluster):
    fleet = pair(cluster).start().until_halfway("y")
    migration = saved(fleet.migration)
    fleet.is_paced = False
    fleet.migration.delete()
    fleet.remove("y")
    cluster.api.create(migration)

    assert fleet.run(600).states == {"x": "Moved", "y": "Moving"}
    assert fleet.run(3100).status.phase == "Completed"


def lose(fleet, name, saved=None):
    """Returns the function that restores it."""
    lost = fleet[name]
    saved = saved or backup.back_up(fleet.cluster.api, lost.get())
    fleet.is_paced = False
    fleet.cluster.on_change = []
    fleet.remove(name)
    fleet.run(60)

    def bring_back():
        backup.restore(fleet.cluster.api, saved)
        fleet.deployments[name] = lost
        return fleet.run(300)

    return bring_back


@both_modes
@pytest.mark.parametrize("lost", ["x", "y"], ids=["moved", "moving"])
@pytest.mark.parametrize("ends_first", [False, True])
def test_a_deployment_that_is_deleted_in_mid_migration_keeps_its_way_back(cluster, mode, lost, ends_first):
    fleet = pair(cluster)
    digests = fleet[lost].digests
    fleet.start(mode).until_halfway("y").migration.edit(paused=not ends_first)
    bring_back = lose(fleet, lost)
    assert lost not in fleet.states
    if ends_first:
        fleet.until_phase("Completed")

    bring_back().migration.edit(paused=False)

    assert (fleet.until_phase("Completed").states, fleet.status.deleted) == ({"x": "Moved", "y": "Moved"}, [])
    assert fleet.command("undo").accepted
    assert fleet.until_phase("RolledBack").run(120)[lost].digests == digests
    cluster.assert_idle()


def test_it_keeps_it_through_an_undo_and_a_restore_of_the_migration(cluster):
    fleet = pair(cluster).start().until_phase("Completed")
    bring_back = lose(fleet, "x")
    fleet.command("undo")
    restore_all(fleet.until_phase("RolledBack").run())

    assert bring_back().command("undo").accepted
    assert fleet.until_phase("RolledBack").images == {"x": OLD, "y": OLD}


def test_a_backup_from_before_the_undo_can_be_undone_again(cluster):
    fleet = single(cluster).start().until_phase("Completed").run()
    saved = backup.back_up(cluster.api, fleet["x"].get())
    fleet.command("undo")

    assert lose(fleet.until_phase("RolledBack"), "x", saved)().command("undo").accepted
    assert fleet.until_phase("RolledBack").images == {"x": OLD}


@pytest.mark.parametrize("change", ["spec", "damage"])
def test_an_edited_copy_or_a_damaged_checkpoint_starts_afresh(cluster, change):
    fleet = single(cluster).start().until_phase("Completed").run()
    migration = saved(fleet.migration)
    fleet.migration.delete()
    if change == "spec":
        migration["spec"] = migration["spec"] | {"maxConcurrent": 2}
    else:
        annotations = migration["metadata"]["annotations"]
        migration["metadata"]["annotations"] = {key: value[:40] for key, value in annotations.items()}
    cluster.api.create(migration)

    assert fleet.run(30).status.reason == "NothingToMove"


def test_a_role_that_may_not_write_the_checkpoint_still_migrates(cluster):
    def admit(kind, *_):
        if kind == "CUDAMigration":
            raise Forbidden("cudamigrations is forbidden")

    fleet = single(cluster)
    cluster.api.admit = admit
    assert fleet.start().until_phase("Completed").images == {"x": NEW}
