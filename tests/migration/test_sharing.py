"""GPUs and deployments that more than one rollout or migration wants."""

import pytest

from tests.cluster.fleet import NEW, Fleet
from tests.migration.samples import both_modes, pair


def finish_unhindered(fleet):
    """No rollout that has started may find its GPUs gone."""

    def is_over():
        assert all(each.status.phase != "Blocked" for each in fleet.deployments.values())
        assert all("nodeName" in pod["spec"] for pod in fleet.cluster.api.list("Pod"))
        return all(migration.status.finished_at for migration in fleet.migrations.values())

    assert set(fleet.until(is_over).images.values()) == {NEW}
    return fleet


def on_one_pool(cluster, spare, **fields):
    return Fleet(cluster, {"b1": 4 + spare}, "x", "y", placement={"pools": ["b"]}, **fields)


@both_modes
@pytest.mark.parametrize(("spare", "at_once"), [(2, 1), (4, 2)])
def test_two_rollouts_never_count_on_the_same_free_gpus(cluster, mode, spare, at_once):
    fleet = on_one_pool(cluster, spare, rollout={"keepPrevious": "0s"}).start(mode, pools=[], maxConcurrent=2)
    assert finish_unhindered(fleet).most_at_once == at_once


def test_nor_do_those_of_two_migrations(cluster):
    fleet = Fleet(cluster, {"a1": 4, "b1": 3}, "x", "y")
    for name, each in fleet.deployments.items():
        each.edit_metadata(labels={"team": name})
        fleet.migrate(name, selector={"matchLabels": {"team": name}})
    assert fleet.until_halfway("x").migrations["y"].status.reason == "NeedsGPUs"
    assert fleet["y"].metadata["generation"] == 1
    cluster.add_nodes({"b2": 1})
    finish_unhindered(fleet)


def test_a_full_pool_is_replaced_in_place(cluster):
    finish_unhindered(on_one_pool(cluster, 0, rollout={"maxUnavailable": 1}).start(pools=[], maxConcurrent=2))


@pytest.mark.parametrize("small", [{"replicas": 2}, {"replicas": 1, "gpus": {"count": 4}}], ids=str)
def test_large_pods_need_their_gpus_on_one_node(cluster, small):
    nodes = {"a1": 8, "b1": 4, "b2": 4 if small["replicas"] == 2 else 3, "b3": 2}
    fleet = Fleet(cluster, nodes, "x", **small).add("y", replicas=1, gpus={"count": 4}).start(maxConcurrent=2)
    fleet.until_phase("Blocked", "NeedsGPUs")
    assert (fleet.states, fleet["y"].status.phase) == ({"x": "Moved", "y": "NeedsGPUs"}, "Healthy")
    cluster.add_nodes({"b4": 4})
    finish_unhindered(fleet)


@both_modes
def test_an_undo_does_not_count_on_warm_pods_that_are_about_to_serve(cluster, mode):
    fleet = Fleet(cluster, {"a1": 2, "a2": 2, "b1": 4}, "x", rollout={"keepPrevious": "0s"}).add("y")
    fleet.start(mode, maxConcurrent=2).until_phase("Completed").run(60)
    cluster.set_gpus("a1", 1)
    cluster.set_gpus("a2", 1)
    with cluster.stalled("deployments"):
        fleet.run().command("undo")
    assert fleet.states == {"x": "Moved", "y": "Returning"}


@pytest.mark.parametrize("same_second", [True, False])
def test_the_later_of_two_overlapping_migrations_is_blocked_and_names_the_first(cluster, same_second):
    fleet = pair(cluster)
    if not same_second:
        fleet.migrate("one").run()
    cluster.stop_operator()
    fleet.run().migrate("two", images=[{"fromCUDA": "12", "to": "example.com/other:cu13"}])
    if same_second:  # They are listed in the order that must not decide.
        fleet.migrate("one")
    cluster.start_operator()
    later = fleet.until_halfway("y").migrations["two"].status
    assert (later.phase, later.reason, later.deployments) == ("Blocked", "Overlap", [])
    assert "CUDAMigration one" in later.message
    assert fleet.until_phase("Completed", name="one").images == {"x": NEW, "y": NEW}


def test_a_newcomer_in_the_same_second_does_not_win_by_its_name_and_goes_on_after_a_deletion(cluster):
    fleet = pair(cluster).migrate("z", paused=True)
    first = fleet.run().migrations["z"].metadata["creationTimestamp"]
    fleet.migrate().migration.edit_metadata(creationTimestamp=first)
    assert fleet.run().status.reason == "Overlap"
    fleet.delete_migration("z")
    fleet.until_halfway("x")


def test_a_finished_migration_cannot_be_undone_under_another(cluster):
    fleet = pair(cluster).start(maxConcurrent=2).until_phase("Completed")
    fleet.migrate("next", images=[{"from": NEW, "to": "example.com/vllm:later"}], pools=[]).run()
    answer = fleet.command("undo")
    assert (answer.accepted, fleet.status.phase) == (False, "Completed")
    assert "CUDAMigration next" in answer.message
