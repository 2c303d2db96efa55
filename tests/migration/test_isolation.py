"""One deployment's trouble stays its own, and costs it nothing that it needs to go back."""

import pytest

from tests.cluster.fleet import NEW, OLD
from tests.migration.samples import PIN, both_modes, pair
from vllm_fleet.migration import plan

UNREADABLE = {"startupTimeout": "soon"}


@both_modes
def test_a_moved_one_keeps_its_way_back_while_its_spec_cannot_be_read(cluster, mode):
    fleet = pair(cluster).start(mode).until_halfway("y")
    fleet["x"].edit(**UNREADABLE)
    fleet.until_phase("Completed").command("undo")
    assert "default/x" in fleet.until_phase("Blocked", "CannotReturn").status.message
    assert fleet.images == {"x": NEW, "y": OLD}
    fleet["x"].edit(**dict.fromkeys(UNREADABLE))
    assert fleet.until_phase("RolledBack").images == {"x": OLD, "y": OLD}


@pytest.mark.parametrize(("name", "reason"), [("x", "RolloutBlocked"), ("y", "NeedsChange")])
def test_one_that_cannot_be_read_before_it_has_moved_is_named_and_waited_for(cluster, name, reason):
    fleet = pair(cluster).start().until_halfway("x")
    fleet[name].edit(**UNREADABLE)
    assert "cannot read its spec" in fleet.until_phase("Blocked", reason).status.message
    fleet[name].edit(**dict.fromkeys(UNREADABLE))
    assert fleet.until_phase("Completed").member(name).before.image == OLD
    assert fleet.images == {"x": NEW, "y": NEW}


def test_one_that_was_never_readable_is_not_passed_over_in_silence(cluster):
    fleet = pair(cluster)
    fleet["x"].edit(**UNREADABLE)
    [finding] = fleet.start().until_phase("Completed").status.findings
    assert (finding.code, "default/x" in finding.message) == ("UnreadableDeployment", True)


@both_modes
def test_a_refused_return_does_not_keep_the_others_from_going_back(cluster, mode):
    fleet = pair(cluster).start(mode).until_phase("Completed")
    fleet.refuses = {"y"}
    fleet.command("undo")
    fleet.until(lambda: fleet.states["x"] == "Returned")
    assert "A webhook denies it" in fleet.until_phase("Blocked").status.message
    fleet.refuses = set()
    assert fleet.until_phase("RolledBack").images == {"x": OLD, "y": OLD}


@pytest.mark.parametrize("step", ["assess", "changed_spec"])
def test_a_fault_in_planning_one_leaves_the_others_moving(cluster, monkeypatch, step):
    sound = getattr(plan, step)

    def faulty(subject, *arguments):
        if subject.key[1] == "x":
            raise KeyError("hunter2")
        return sound(subject, *arguments)

    monkeypatch.setattr(plan, step, faulty)
    monkeypatch.setattr(plan.logger, "disabled", True)  # An error in the log fails a simulation.
    fleet = pair(cluster).start().until_phase("Blocked", "NeedsChange")
    assert fleet.images == {"x": OLD, "y": NEW}
    assert "hunter2" not in fleet.status.model_dump_json()


def test_one_that_is_pinned_while_its_order_is_on_the_way_stays(cluster):
    fleet = pair(cluster).start()
    cluster.stop_operator_when(lambda: fleet.status.deployments)
    assert (fleet.member("x").order.action, fleet["x"].spec.image) == ("Move", OLD)
    fleet["x"].edit(pin=PIN)
    cluster.start_operator()
    assert fleet.until_phase("Completed").images == {"x": OLD, "y": NEW}
    assert fleet.states["x"] == "Pinned"
