"""The way forward: waves, maxConcurrent, failures and the old pool."""

import re

import pytest

from tests.cluster.fleet import BAD, NEW, OLD, Fleet
from tests.cluster.scripted import ScriptedSimulation
from tests.migration.samples import PIN, both_modes, override, pair, wave

MIGRATIONS_WRITE = re.compile(r"/cudamigrations/|PATCH .*/(vllmdeployments|nodes)/")


def with_a_bad_build(cluster, mode="Patch", **fields):
    """x moves, y gets the bad build, and z comes last."""
    fleet = Fleet(cluster, {"a1": 8, "b1": 8}, "x", "z").add("y", image="example.com/custom:cu12")
    images = [{"from": OLD, "to": NEW}, {"from": "example.com/custom:*", "to": BAD}]
    return fleet.start(mode, images=images, **fields)


@both_modes
def test_waves_move_in_order_and_as_many_at_once_as_allowed(cluster, mode):
    fleet = Fleet(cluster, {"a1": 8, "b1": 8}, "last", replicas=1)
    fleet.add("x", "y", "z", labels={"tier": "dev"}, replicas=1).add("prod", namespace="prod", replicas=1)
    by_namespace = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "prod"}}}
    fleet.most_at_once = 0
    fleet.start(mode, waves=[wave(tier="dev"), by_namespace], maxConcurrent=2).until_phase("Completed")

    members = fleet.status.deployments
    assert [(m.name, m.wave) for m in members] == [("x", 1), ("y", 1), ("z", 1), ("prod", 2), ("last", 3)]
    assert members[2].finished_at <= members[3].started_at < members[3].finished_at <= members[4].started_at
    assert fleet.most_at_once == 2
    assert set(fleet.images.values()) == {NEW}
    assert (fleet.status.summary.moved, fleet.status.summary.wave, fleet.status.findings) == (
        "5/5",
        "3/3",
        [],
    )


def test_it_records_both_sides_and_the_figures(cluster):
    fleet = pair(cluster)
    [digest] = fleet["x"].digests
    member = fleet.start().until_phase("Completed").member("x")
    before, after = member.before, member.after
    assert (before.image, before.digest, before.pools, before.drivers) == (OLD, digest, ["a"], ["575.57.08"])
    assert (after.image, {after.digest}, after.cuda, after.pools) == (NEW, fleet["x"].digests, "13.0", ["b"])
    assert [(check.name, check.target) for check in member.checks] == [("outputs", "9.9")]


@both_modes
def test_it_waits_for_a_late_pool_and_skips_the_pinned_and_the_impossible(cluster, mode):
    fleet = (
        Fleet(cluster, {"a1": 4, "v1": 2}, "x").add("held", pin=PIN).add("volta", placement={"pools": ["v"]})
    )
    fleet.start(mode, retireOldPools="Cordon").run(90)
    assert (fleet.status.phase, fleet.status.reason) == ("Blocked", "NeedsPool")
    assert "No GPU node is in the pool b" in fleet.status.message

    cluster.add_nodes({"b1": 2})
    fleet.until_phase("Completed").outlast_keep_previous()
    assert fleet.states == {"held": "Pinned", "volta": "Impossible", "x": "Moved"}
    assert fleet.images == {"held": OLD, "volta": OLD, "x": NEW}
    assert "default/held (Pinned), default/volta (Impossible)" in fleet.status.message
    assert fleet.pool("a").message == "Still used by default/held."
    assert fleet.pool("v").state == "InUse"
    assert not cluster.cordoned


def test_one_that_cannot_move_holds_the_next_wave_but_not_its_own(cluster):
    fleet = Fleet(cluster, {"a1": 8, "b1": 8}, "x", "y", labels={"tier": "dev"}).add("z")
    fleet.start(waves=[wave(tier="dev")], overrides=[override("x", replicas="many")])
    fleet.until_phase("Blocked", "NeedsChange").run(60)
    assert fleet.states == {"x": "NeedsChange", "y": "Moved", "z": "Ready"}
    fleet.migration.edit(overrides=[])
    fleet.until_phase("Completed")


@both_modes
def test_a_failure_pauses_the_rest_until_promote(cluster, mode):
    fleet = with_a_bad_build(cluster, mode).until_phase("Paused", "DeploymentRolledBack").run(90)
    assert fleet.states == {"x": "Moved", "y": "RolledBack", "z": "Ready"}
    assert fleet.member("y").message.startswith("VerificationFailed")
    assert fleet.command("promote").accepted
    assert fleet.until_phase("Completed").states == {"x": "Moved", "y": "RolledBack", "z": "Moved"}


@both_modes
def test_a_failure_can_be_passed_over(cluster, mode):
    fleet = with_a_bad_build(cluster, mode, onFailure="Continue").until_phase("Completed")
    assert fleet.images == {"x": NEW, "y": "example.com/custom:cu12", "z": NEW}


@both_modes
def test_a_failure_can_take_all_back(cluster, mode):
    fleet = with_a_bad_build(cluster, mode, onFailure="RollBack").until_phase("RolledBack")
    assert fleet.states == {"x": "Returned", "y": "Returned", "z": "Ready"}
    assert fleet.images == {"x": OLD, "y": "example.com/custom:cu12", "z": OLD}
    assert "default/y had failed" in fleet.status.message


@pytest.mark.parametrize("pools", [[], [{"from": "c", "to": "b"}]])
def test_a_mended_build_is_retried_and_the_way_back_is_still_what_served(cluster, pools):
    fleet = Fleet(cluster, {"c1": 4, "b1": 4}, "x", placement={"pools": ["c"]})
    original, patch = fleet["x"].fields, override("x", rollout={"maxSurge": 1})
    fleet.start(images=[{"from": OLD, "to": BAD}], pools=pools, overrides=[patch]).until_phase("Paused")
    fleet.migration.edit(images=[{"from": OLD, "to": NEW}])
    assert fleet.command("retry").accepted
    assert fleet.until_phase("Completed").images == {"x": NEW}
    fleet.command("undo")
    assert fleet.until_phase("RolledBack")["x"].fields == original


def test_a_crash_just_after_the_promotion_is_a_failure_too(cluster):
    fleet = pair(cluster).start().until_halfway("y")
    for pod in fleet["x"].pods(NEW):
        fleet["x"].crash(pod)
    fleet.until_phase("Paused", "DeploymentRolledBack").run(60)
    assert (fleet.states["x"], fleet["y"].status.reason) == ("RolledBack", "PausedByMigration")


def test_a_rollout_that_waits_for_a_person_shows_on_the_migration(cluster):
    fleet = pair(cluster, rollout={"steps": [{"pause": {}}]}).start().until_phase("Paused", "RolloutPaused")
    assert fleet.status.message.startswith("default/x: Paused")


def test_it_warns_of_a_kubernetes_upgrade_in_mid_migration(cluster):
    fleet = pair(cluster).start().until_halfway("x")
    cluster.api.kubernetes_version = "v1.35.1"
    [warning] = fleet.until_phase("Completed").status.findings
    assert warning.message == "Kubernetes has gone from v1.34.3 to v1.35.1 in mid-migration."


@pytest.mark.parametrize(("policy", "state"), [("Keep", "Free"), ("Cordon", "Cordoned")])
def test_the_old_pool_can_go_once_keep_previous_has_passed_and_the_last_pod_has_left(cluster, policy, state):
    fleet = Fleet(cluster, {"a1": 3, "b1": 2}, "x")
    cluster.add_foreign_pod("a1", 1)
    fleet.start(retireOldPools=policy).until_phase("Completed").run(60)
    assert fleet.pool("a").message == "Still used by default/x, the pod other/stranger-a1."
    assert fleet.outlast_keep_previous().pool("a").message == "Still used by the pod other/stranger-a1."
    assert not cluster.cordoned

    cluster.remove_foreign_pods()
    assert fleet.run().pool("a").state == state
    assert cluster.cordoned == (["a1"] if policy == "Cordon" else [])
    cluster.cordon("a1", False)
    assert not fleet.run(60).cluster.cordoned
    cluster.delete_node("a1")
    assert fleet.run().pool("a").state == "Gone"


@both_modes
def test_dying_after_every_single_write_reaches_the_same_end(mode):
    def story(dies):
        with ScriptedSimulation() as stage:
            fleet = with_a_bad_build(
                stage, mode, onFailure="Continue", retireOldPools="Cordon", maxConcurrent=2
            )
            stage.is_fatal = lambda _: dies and MIGRATIONS_WRITE.search(stage.writes[-1])
            yield fleet.until_phase("Completed").run().states, fleet.images
            fleet.command("undo")
            yield fleet.until_phase("RolledBack").run().states, fleet.images
            yield {
                name: (each.fields, [e.outcome for e in each.status.history])
                for name, each in fleet.deployments.items()
            }
        assert bool(stage.deaths) == dies

    assert list(story(dies=True)) == list(story(dies=False))


def test_it_writes_nothing_while_nothing_changes(cluster):
    fleet = Fleet(cluster, {"a1": 2}, "x").start()
    fleet.until_phase("Blocked").run(60)
    cluster.assert_idle()

    cluster.add_nodes({"b1": 2})
    fleet.until_phase("Completed").run(60)
    cluster.assert_idle()


def test_a_pool_that_runs_the_new_image_is_not_retired_because_the_pods_landed_elsewhere(cluster):
    fleet = Fleet(cluster, {"b1": 2}, "x", placement={"pools": []})
    cluster.add_nodes({"c1": 2})
    fleet.start(pools=[], retireOldPools="Cordon").until_phase("Completed").outlast_keep_previous()
    assert fleet.member("x").after.pools == ["c"]
    assert (cluster.cordoned, fleet.status.old_pools) == ([], [])


def test_a_pool_that_nothing_was_moved_off_is_not_cordoned(cluster):
    fleet = Fleet(cluster, {"a1": 2, "b1": 2, "v1": 2}, "x").add("volta", placement={"pools": ["v"]})
    fleet.start(retireOldPools="Cordon").until_phase("Completed")
    fleet.remove("volta")
    assert fleet.outlast_keep_previous().cluster.cordoned == ["a1"]
