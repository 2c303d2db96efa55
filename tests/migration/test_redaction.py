"""An override's old values stay in the deployment's namespace, and still come back."""

import pytest

from tests.cluster.fleet import NEW
from tests.migration.samples import both_modes, due_commits, override, single

SECRET = "correct-horse-battery"
LOGIN = [{"name": "UPSTREAM_LOGIN", "value": SECRET}]
SIDECAR = {"spec": {"containers": [{"name": "proxy", "image": "proxy", "env": LOGIN}]}}
CASES = {
    "env": ({"env": LOGIN}, {"env": []}),
    "engine.extraArgs": (
        {"engine": {"dtype": "float16", "extraArgs": ["--upstream-key", SECRET]}},
        {"engine": {"dtype": "bfloat16", "extraArgs": []}},
    ),
    "podTemplate": ({"podTemplate": SIDECAR}, {"podTemplate": {"spec": {"containers": []}}}),
}


def completed(cluster, field, mode="Patch"):
    old, new = CASES[field]
    fleet = single(cluster, **old)
    original = fleet["x"].fields
    fleet.start(mode, overrides=[override("x", **new)])
    fleet.until(lambda: SECRET in fleet.status.model_dump_json() or fleet.status.phase == "Completed")
    assert SECRET not in fleet.status.model_dump_json()
    assert fleet.member("x").withheld == [field]
    return fleet, original


@pytest.mark.parametrize("field", CASES)
def test_undo_restores_what_status_never_held(cluster, field):
    fleet, original = completed(cluster, field)
    fleet.outlast_keep_previous()
    assert SECRET not in str(fleet["x"].fields)
    fleet.command("undo")
    assert fleet.until_phase("RolledBack")["x"].fields == original
    assert SECRET not in fleet.status.model_dump_json()


def test_the_revert_to_commit_is_whole(cluster):
    fleet, _ = completed(cluster, "env", "External")
    fleet.command("undo")
    fleet.until_phase("RolledBack")
    [commit] = due_commits(fleet)
    assert commit.patch["spec"]["env"] == LOGIN


@both_modes
def test_a_withheld_value_that_returns_is_a_revert_and_a_third_value_is_not(cluster, mode):
    fleet = single(cluster, env=LOGIN).start(mode, overrides=[override("x", env=[])]).until_halfway("x")
    fleet["x"].edit(env=[{"name": "OTHER", "value": "1"}])
    assert fleet.run(60).states == {"x": "Moving"}
    fleet["x"].edit(env=LOGIN)
    assert fleet.run(60).states == {"x": "Reverted"}


def test_settings_stay_in_the_revert(cluster):
    settings = [{"name": "VLLM_LOGGING_LEVEL", "value": "WARNING"}]
    member = single(cluster, env=settings).start(overrides=[override("x", env=[])]).run().member("x")
    assert (member.revert["env"], member.withheld) == (settings, [])


def test_one_that_has_never_served_is_refused(cluster):
    fleet = single(cluster)
    fleet.create("y", image="example.com/crash:cu12", env=LOGIN)
    member = (
        fleet.migrate(images=[{"from": "example.com/*", "to": NEW}], overrides=[override("y", env=[])])
        .run(60)
        .member("y")
    )
    assert (member.state, "never served" in member.message) == ("NeedsChange", True)
    assert SECRET not in fleet.status.model_dump_json()
