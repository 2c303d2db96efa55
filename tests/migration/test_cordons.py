"""Our own cordon never stands in the way of a return."""

import pytest

from tests.cluster import backup
from tests.cluster.fleet import NEW, OLD, Fleet
from tests.migration.samples import both_modes, pair, single
from vllm_fleet.clients.kube.errors import Forbidden

BRIEF = {"keepPrevious": "0s"}


def was_blocked(cluster):
    changes = (*cluster.api.history["VLLMDeployment"], *cluster.api.history["CUDAMigration"])
    return any(each.object.get("status", {}).get("phase") == "Blocked" for each in changes)


def retired(fleet):
    fleet.start(retireOldPools="Cordon").until_phase("Completed").until(lambda: fleet.cluster.cordoned)
    return fleet.run()


def undo(fleet, name, member=None):
    """As the command line does."""
    member = member or fleet.member(name)
    fleet[name].edit(**member.revert)
    assert fleet[name].command("undo", member.before.revision).accepted


def test_one_model_returns_to_a_cordoned_pool_which_closes_again_when_it_leaves(cluster):
    fleet = retired(pair(cluster, rollout=BRIEF))
    cluster.add_nodes({"a2": 1})
    cluster.cordon("a2")

    undo(fleet, "x")

    assert fleet.run(120).images == {"x": OLD, "y": NEW}
    assert (cluster.cordoned, fleet.pool("a").state, was_blocked(cluster)) == (["a2"], "InUse", False)
    fleet["x"].edit(**fleet.member("x").patch)
    assert fleet.run(300).cluster.cordoned == ["a1", "a2"]
    cluster.assert_idle()


def test_so_does_one_that_names_no_pool_and_fits_nowhere_else(cluster):
    fleet = Fleet(cluster, {"a1": 2}, "x", rollout=BRIEF, placement={"pools": []})
    cluster.add_nodes({"b1": 2})
    undo(retired(fleet), "x")
    assert (fleet.run(120).images, was_blocked(cluster)) == ({"x": OLD}, False)


@pytest.mark.parametrize("is_deleted", [False, True])
def test_so_does_one_whose_spec_belongs_to_git(cluster, is_deleted):
    fleet = pair(cluster, rollout=BRIEF).start("External", retireOldPools="Cordon").until_phase("Completed")
    before = fleet.until(lambda: cluster.cordoned).member("x").before
    if is_deleted:
        fleet.delete_migration()

    assert fleet.run()["x"].command("rollBack", before.revision).accepted

    assert fleet.run(120).images == {"x": OLD, "y": NEW}
    cluster.assert_idle()


def test_so_does_one_that_is_restored_from_a_backup_of_before_the_migration(cluster):
    fleet = single(cluster, rollout=BRIEF)
    saved = backup.back_up(cluster.api, fleet["x"].get())
    retired(fleet)
    cluster.on_change.clear()
    backup.lose(cluster, fleet["x"].get())

    backup.restore(cluster.api, saved)

    assert fleet.run(120).images == {"x": OLD}
    cluster.assert_idle()


def test_so_does_one_that_was_left_behind_at_zero_replicas(cluster):
    fleet = Fleet(cluster, {"a1": 4}, "x", "y", rollout=BRIEF, placement={"pools": []})
    fleet["x"].edit_metadata(labels={"team": "x"})
    fleet["y"].edit(replicas=0)
    cluster.add_nodes({"b1": 2})
    fleet.start(retireOldPools="Cordon", selector={"matchLabels": {"team": "x"}})
    fleet.until(lambda: cluster.cordoned).run(60)

    fleet["y"].edit(replicas=1)

    assert fleet.run(120).images == {"x": NEW, "y": OLD}
    cluster.assert_idle()


def test_a_model_that_never_ran_there_opens_no_pool(cluster):
    fleet = retired(pair(cluster, rollout=BRIEF))
    assert fleet.create("z").run(60).status.phase == "Blocked"
    assert cluster.cordoned == ["a1"]


def test_the_cordon_of_a_deleted_migration_stays_until_a_model_returns(cluster):
    fleet = retired(pair(cluster, rollout=BRIEF))
    cluster.add_nodes({"a2": 1})
    cluster.cordon("a2")
    member = fleet.member("x")
    fleet.delete_migration()
    assert fleet.run(60).cluster.cordoned == ["a1", "a2"]

    undo(fleet, "x", member)

    assert fleet.run(120).images == {"x": OLD, "y": NEW}
    assert (cluster.cordoned, was_blocked(cluster)) == (["a2"], False)
    cluster.assert_idle()


def test_that_cordon_blocks_it_for_as_long_as_the_operator_may_not_uncordon(cluster):
    fleet = retired(single(cluster, rollout=BRIEF))
    member = fleet.member("x")
    fleet.delete_migration()
    cluster.api.forbidden.add("Node")

    undo(fleet, "x", member)

    assert "cordoned" in fleet["x"].until_phase("Blocked").status.message
    cluster.assert_idle()
    cluster.api.forbidden.clear()
    assert fleet.run(120).images == {"x": OLD}


def test_it_is_blocked_if_the_operator_may_no_longer_uncordon(cluster):
    def admit(kind, *_):
        if kind == "Node":
            raise Forbidden("nodes is forbidden")

    fleet = retired(pair(cluster, rollout=BRIEF))
    cluster.api.admit = admit

    undo(fleet, "x")

    assert "cordoned" in fleet["x"].until_phase("Blocked").status.message
    assert fleet.status.findings[0].code == "CordonRefused"


@both_modes
@pytest.mark.parametrize("first", ["kept", "deleted"])
@pytest.mark.parametrize("policy", ["Cordon", "Keep"])
def test_the_second_of_two_migrations_off_one_pool_is_undone(cluster, mode, first, policy):
    fleet = pair(cluster, rollout=BRIEF)
    for name, each in fleet.deployments.items():
        each.edit_metadata(labels={"team": name})
    fleet.migrate("first", selector={"matchLabels": {"team": "x"}}, retireOldPools="Cordon")
    fleet.until_phase("Completed", name="first").start(mode, selector={"matchLabels": {"team": "y"}})
    fleet.until_phase("Completed").until(lambda: cluster.cordoned).migration.edit(retireOldPools=policy)
    if first == "deleted":
        fleet.delete_migration("first")

    fleet.run().command("undo")

    assert fleet.run(120).images == {"x": NEW, "y": OLD}
    assert (fleet.status.phase, cluster.cordoned, was_blocked(cluster)) == ("RolledBack", [], False)
    cluster.assert_idle()
