"""Histories in which a watch that was behind once broke a promise."""

import pytest

from tests.cluster.objects import REVISION, TRAFFIC, is_ready, label, name_of
from tests.cluster.simulation import Simulation
from tests.crash import stories


@pytest.mark.parametrize("grace", [0, 30], ids=["gone", "terminating"])
def test_a_rollback_does_not_count_on_a_warm_pod_that_has_just_been_deleted(grace):
    with Simulation() as stage:
        chat = stories.install(stage, rollout={"keepPrevious": "1h"})
        stage.add_node("new", "r580")
        chat.edit(image=stage.new_image)
        chat.wait_phase("Healthy")
        warm = next(pod for pod in stage.api.list("Pod") if label(pod, TRAFFIC) == "warm")

        stage.api.lag["Pod"] = 8
        stage.api.delete("Pod", name_of(warm), stage.namespace, grace=grace)
        chat.command("abort", chat.status["stable"]["revision"])
        stage.run(120)

    pods = [(label(pod, REVISION), label(pod, TRAFFIC), is_ready(pod)) for pod in stage.api.list("Pod")]
    assert pods == [(label(warm, REVISION), "serving", True)] * 2


def test_children_that_are_being_orphaned_are_not_taken_back_for_the_dying_owner():
    with Simulation() as stage:
        stories.install(stage)
        [replica_set] = stage.api.list("ReplicaSet")

        stage.api.lag["VLLMDeployment"] = 8
        ending = {"deletionTimestamp": stage.api.timestamp(), "finalizers": ["orphan"]}
        stage.api.patch("VLLMDeployment", "chat", stage.namespace, {"metadata": ending})
        freed = {"metadata": {"ownerReferences": None}}
        stage.api.patch("ReplicaSet", name_of(replica_set), stage.namespace, freed)
        stage.run(30)

    assert [each["metadata"].get("ownerReferences") for each in stage.api.list("ReplicaSet")] == [None]
