"""A migration's deployments share their namespace's ResourceQuota."""

import pytest

from tests.cluster.fleet import NEW, OLD, Fleet
from tests.migration.samples import both_modes, pair
from tests.rollout.test_quotas import GPUS, reasons


@both_modes
def test_it_moves_and_is_undone_though_one_models_warm_pod_fills_the_quota(cluster, mode):
    cluster.set_quota({GPUS: 5})
    fleet = pair(cluster).start(mode, maxConcurrent=2).until_phase("Completed").run(30)
    assert (fleet.most_at_once, len(fleet["x"].pods(OLD)), len(fleet["y"].pods(OLD))) == (1, 0, 1)

    fleet.command("undo")

    cluster.wait_for("the undo", lambda: fleet.status.phase == "RolledBack", timeout=400)
    assert fleet.images == {"x": OLD, "y": OLD}
    assert "NotEnoughQuota" not in reasons(cluster)


@pytest.mark.parametrize(("quota", "at_once"), [(6, 1), (8, 2)])
def test_two_rollouts_never_count_on_the_same_quota(cluster, quota, at_once):
    cluster.set_quota({GPUS: quota})
    fleet = pair(cluster).start(maxConcurrent=2).until_phase("Completed")
    assert (fleet.most_at_once, reasons(cluster)) == (at_once, set())


def test_a_full_quota_is_named_before_anything_is_written_and_raising_it_is_enough(cluster):
    cluster.set_quota({GPUS: 4})
    fleet = pair(cluster).start().until_phase("Blocked", "NeedsGPUs")
    assert "in the ResourceQuota team from 4 to 5" in fleet.status.message
    assert fleet["x"].metadata["generation"] == 1

    cluster.set_quota({GPUS: 5})

    assert fleet.until_phase("Completed").images == {"x": NEW, "y": NEW}


def test_whoever_must_first_create_a_pool_hears_of_the_quota_too(cluster):
    cluster.set_quota({GPUS: 2})
    message = Fleet(cluster, {"a1": 2}, "x").start().until_phase("Blocked", "NeedsPool").member("x").message
    assert "No GPU node is in the pool b" in message
    assert "in the ResourceQuota team from 2 to 3" in message
