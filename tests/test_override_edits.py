"""An override's edits change single variables and flags, and the migration never holds the others."""

import pytest

from tests.migration.samples import both_modes, due_commits, single
from vllm_fleet.api.migration_status import Edits
from vllm_fleet.migration.edits import edited_lists

# It looks like a setting, so only leaving the list out keeps it from the migration.
KEPT = {"name": "VLLM_LICENSE", "value": "fake-licence"}
OLD_ENV = [{"name": "VLLM_USE_V1", "value": "1"}, KEPT]
OVERRIDE = {"namespace": "default", "name": "x", "edits": {"removeEnv": ["VLLM_USE_V1"]}}


def variables(**values):
    return {"env": [{"name": name, "value": value} for name, value in values.items()]}


def arguments(line):
    return {"engine": {"extraArgs": line.split()}}


@pytest.mark.parametrize(
    ("before", "edits", "after"),
    [
        (variables(A="1", B="2"), {"removeEnv": ["A", "C"]}, variables(B="2")),
        (variables(B="1", C="$(B)"), {"setEnv": {"B": "2", "A": "3"}}, variables(B="2", C="$(B)", A="3")),
        ({"env": [{"name": "A", "valueFrom": {}}]}, {"setEnv": {"A": ""}}, variables(A="")),
        (arguments("--a_b 1 -2 --c --a-b=3"), {"removeArgs": ["--a-b"]}, arguments("--c")),
        (arguments("--a 1 --b"), {"addArgs": ["--a", "2"]}, arguments("--b --a 2")),
        (arguments("--a 1 2"), {"addArgs": ["--a", "1"]}, arguments("--a 1")),
        ({}, {"addArgs": ["--a"]}, arguments("--a")),
        ({}, {"removeEnv": ["A"], "removeArgs": ["--a"]}, {}),
    ],
)
def test_an_edit_changes_what_it_names_and_only_once(before, edits, after):
    assert edited_lists(before, Edits.model_validate(edits)) == after
    assert edited_lists(after, Edits.model_validate(edits)) == {}


def test_it_moves_and_returns_without_the_migration_holding_the_rest(cluster):
    fleet = single(cluster, env=OLD_ENV)
    original = fleet["x"].fields
    fleet.start(overrides=[OVERRIDE])

    def until(phase):
        fleet.until(lambda: "fake-licence" in fleet.status.model_dump_json() or fleet.status.phase == phase)
        assert "fake-licence" not in fleet.status.model_dump_json()

    until("Completed")
    assert fleet["x"].fields["env"] == [KEPT]
    fleet.outlast_keep_previous()
    fleet.command("undo")
    until("RolledBack")
    assert fleet["x"].fields == original


def test_a_variable_that_is_added_while_it_waits_is_kept(cluster):
    fleet = single(cluster, env=OLD_ENV).migrate(overrides=[OVERRIDE], paused=True).run()
    fleet["x"].edit(env=[*OLD_ENV, later := {"name": "LATER", "value": "1"}])
    fleet.migration.edit(paused=False)
    assert fleet.until_phase("Completed")["x"].fields["env"] == [KEPT, later]


def test_the_patch_to_commit_has_the_whole_list(cluster):
    fleet = single(cluster, env=OLD_ENV).migrate(mode="External", overrides=[OVERRIDE]).run()
    [commit] = due_commits(fleet)
    assert commit.patch["spec"]["env"] == [KEPT]


@both_modes
def test_the_old_list_is_a_revert_and_a_third_list_is_not(cluster, mode):
    fleet = single(cluster, env=OLD_ENV).migrate(mode=mode, overrides=[OVERRIDE]).run()
    if mode == "External":
        [commit] = due_commits(fleet)
        fleet["x"].edit(**commit.patch["spec"])
    fleet.until_halfway("x")
    fleet["x"].edit(env=[{"name": "OTHER", "value": "1"}])
    assert fleet.run(60).states == {"x": "Moving"}
    fleet["x"].edit(env=OLD_ENV)
    assert fleet.run(60).states == {"x": "Reverted"}
