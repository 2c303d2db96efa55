"""One CUDAMigration moves a fleet under load from CUDA 12.9 to 13, and no request is lost."""

import pytest
import yaml

from e2e.framework.fleet import (
    BAD_BUILD,
    FIRST_WAVE,
    MAX_CONCURRENT,
    MOVERS,
    NEW_POOL,
    ON_VOLTA,
    PINNED,
    SHARED_POOL,
    SOLE_POOL,
    STAYERS,
    TEAMS,
    VOLTA_POOL,
    Fleet,
    History,
    most_at_once,
)
from e2e.framework.migration import describe, pool_states, states
from e2e.framework.rollouts import NEW, OLD, answers

pytestmark = pytest.mark.slow

PATIENCE = 400
STARTERS = (*MOVERS, BAD_BUILD)


@pytest.fixture
def fleet(lab, migration, set_cordon_value):
    set_cordon_value("true")
    namespaces = {team: lab.create_namespace(team) for team in TEAMS}
    yield Fleet(lab, namespaces)
    print(describe(migration.status))
    for name in namespaces.values():
        lab.delete_namespace(name)


class Move:
    """The way forward, with what must hold at each stage."""

    def __init__(self, fleet, migration):
        self.fleet, self.migration = fleet, migration
        self.before = fleet.serving()
        self.processes = {name: fleet.deployments[name].processes() for name in STAYERS}
        self.history = History(fleet.lab)

    def apply_without_the_pool(self, **spec):
        self.migration.apply(**self.fleet.migration_spec, **spec)
        planned = STAYERS | dict.fromkeys(STARTERS, "NeedsPool")
        self.migration.wait_status("to have its plan", lambda status: states(status) == planned)
        status = self.migration.wait_phase("Blocked", "NeedsPool")
        assert NEW_POOL in status["message"]
        assert {each.get()["metadata"]["generation"] for each in self.fleet.deployments.values()} == {1}
        return status

    def assert_completed(self):
        status = self.migration.wait_phase("Completed", timeout=PATIENCE)
        assert states(status) == dict.fromkeys(MOVERS, "Moved") | STAYERS, describe(status)
        assert status["summary"] == {"moved": "9/12", "wave": "2/2"}
        moved = dict.fromkeys(MOVERS, (self.fleet.new_image.digest, [NEW_POOL]))
        assert self.fleet.serving() == self.before | moved
        self.fleet.wait_for_answers(dict.fromkeys(MOVERS, NEW) | dict.fromkeys(STAYERS, OLD))
        self._assert_three_stayed(status)
        self._assert_paced()
        self._assert_only_the_free_pool_is_cordoned()

    def assert_undone(self):
        status = self.migration.wait_phase("RolledBack", "Undone", timeout=PATIENCE)
        assert states(status) == STAYERS | dict.fromkeys(STARTERS, "Returned")
        assert self.fleet.serving() == self.before
        assert self.fleet.cordoned() == set()
        self.fleet.wait_for_answers(dict.fromkeys(self.fleet.deployments, OLD))

    def _assert_three_stayed(self, status):
        reasons = {member["name"]: member.get("message", "") for member in status["deployments"]}
        assert "7.0" in reasons[ON_VOLTA]
        assert "compliance has pinned it until 2099-01-01" in reasons[PINNED]
        assert reasons[BAD_BUILD].startswith("VerificationFailed")
        for name, state in STAYERS.items():
            assert f"/{name} ({state})" in status["message"]
            assert self.fleet.deployments[name].processes() == self.processes[name]
            assert answers(self.fleet.loads[name].counts).keys() == {OLD}

    def _assert_paced(self):
        rollouts = self.history.rollouts()
        assert sorted(rollout.name for rollout in rollouts) == sorted(STARTERS)
        assert 1 < most_at_once(rollouts) <= MAX_CONCURRENT
        first_wave_ends = max(rollout.end for rollout in rollouts if rollout.name in FIRST_WAVE)
        assert all(rollout.start > first_wave_ends for rollout in rollouts if rollout.name not in FIRST_WAVE)

    def _assert_only_the_free_pool_is_cordoned(self):
        pools = {SOLE_POOL: "Cordoned", SHARED_POOL: "InUse", VOLTA_POOL: "InUse"}
        status = self.migration.wait_status("to cordon a pool", lambda status: pool_states(status) == pools)
        assert self.fleet.cordoned() == {SOLE_POOL}
        tenants = {pool["name"]: pool["message"] for pool in status["oldPools"]}
        assert all(f"/{name}" in tenants[SHARED_POOL] for name in (PINNED, BAD_BUILD))
        assert f"/{ON_VOLTA}" in tenants[VOLTA_POOL]


def specs(fleet):
    return {name: deployment.get()["spec"] for name, deployment in fleet.deployments.items()}


def spec_writes(lab, username, since):
    """The names of the VLLMDeployments to whose spec this user has sent anything, by the audit log."""
    writes = [
        write
        for write in lab.writes_by(username)[since:]
        if (write["objectRef"]["resource"], write["objectRef"].get("subresource"))
        == ("vllmdeployments", None)
    ]
    return {write["objectRef"]["name"] for write in writes if "spec" in write["requestObject"]}


def test_nine_of_twelve_move_in_two_waves_and_undo_takes_them_back(lab, operator, fleet, migration):
    fleet.serve()
    original, since = specs(fleet), len(lab.writes_by(operator.username))
    move = Move(fleet, migration)

    with fleet.under_load("fleet migration"):
        move.apply_without_the_pool()
        fleet.add_new_pool()
        move.assert_completed()
    assert spec_writes(lab, operator.username, since) == set(STARTERS)

    with fleet.under_load("undo of a fleet migration"):
        history = History(lab)
        migration.cli("undo")
        move.assert_undone()
    assert specs(fleet) == original
    returns = history.rollouts()
    assert sorted(rollout.name for rollout in returns) == sorted(MOVERS)
    assert most_at_once(returns) <= MAX_CONCURRENT


def test_the_operator_can_be_killed_in_the_middle_of_each_wave(operator, fleet, migration):
    # Each keeps its wave from ending before the kill.
    gated = ("agent", "expand")
    fleet.serve(gated)
    move = Move(fleet, migration)

    with fleet.under_load("fleet migration with the operator killed twice"):
        move.apply_without_the_pool()
        fleet.add_new_pool()
        for name, neighbour in zip(gated, ("coder", "rank"), strict=True):
            migration.wait_status(
                f"to move {neighbour}", lambda s, n=neighbour: states(s)[n] == "Moved", timeout=PATIENCE
            )
            operator.kill()
            at_the_kill = states(migration.status)
            print(f"killed at {at_the_kill}")
            assert at_the_kill[name] == "Moving"
            fleet.wait_for_answers({neighbour: NEW} | dict.fromkeys(STAYERS, OLD))
            operator.start()
            fleet.deployments[name].wait_phase("Paused", "PauseStep", timeout=PATIENCE)
            fleet.deployments[name].cli("promote")
        move.assert_completed()


def test_external_mode_paces_what_git_applies_and_writes_no_spec(lab, operator, fleet, migration):
    fleet.serve()
    original, since = specs(fleet), len(lab.writes_by(operator.username))
    move = Move(fleet, migration)

    def commit(printed):
        """As a GitOps tool would: all at once, and the last wave first."""
        patches = list(yaml.safe_load_all(printed[printed.index("---") :]))
        assert sorted(patch["metadata"]["name"] for patch in patches) == sorted(STARTERS)
        for patch in reversed(patches):
            fleet.deployments[patch["metadata"]["name"]].edit(**patch["spec"])

    with fleet.under_load("fleet migration in External mode, and its undo"):
        move.apply_without_the_pool(specChanges="External")
        commit(lab.run("vllm-fleet", "plan", migration.name, "--patches").stdout)
        for name in STARTERS:
            held = fleet.deployments[name].wait_phase("Paused", "AwaitingMigration")
            assert migration.name in held["message"]
        fleet.add_new_pool()
        move.assert_completed()

        committed = specs(fleet)
        reverts = migration.cli("undo").stdout
        move.assert_undone()
        assert specs(fleet) == committed

        returned = {name: fleet.deployments[name].wait_phase("RolledBack")["stable"] for name in STARTERS}
        commit(reverts)
        for name, stable in returned.items():
            assert fleet.deployments[name].wait_phase("Healthy")["stable"]["revision"] == stable["revision"]

    assert specs(fleet) == original
    assert spec_writes(lab, operator.username, since) == set()
