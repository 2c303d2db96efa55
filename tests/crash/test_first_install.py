"""A first install is on record before its pods, and pods that have no record are picked up."""

from functools import partial
from itertools import count

import pytest

from tests.cluster.api import Api, merged
from tests.cluster.promises import Promises
from tests.cluster.simulation import Simulation, play
from tests.crash import stories
from vllm_fleet.clients.kube.errors import Invalid
from vllm_fleet.controllers.deployment import reconciler
from vllm_fleet.rollout.machine import decide


def assert_status_came_first(writes):
    assert "/controllerrevisions/" in writes[0]
    assert writes[1].endswith("/vllmdeployments/chat/status")


def leave_a_bare_replica_set(stage, **spec):
    """As release 42889e9 does if it dies after its first write: no status, and no ControllerRevision."""
    with Simulation() as earlier:
        earlier.add_node("new", "r580")
        stories.deploy(earlier, **spec).wait_phase("Healthy")
    replica_set = earlier.api.history["ReplicaSet"][0].object
    stage.stop_operator()
    chat = stories.deploy(stage, **spec)
    [owner] = replica_set["metadata"]["ownerReferences"]
    owners = [owner | {"uid": chat.get()["metadata"]["uid"]}]
    stage.api.apply(merged(replica_set, {"metadata": {"uid": None, "ownerReferences": owners}}))
    return chat


@pytest.mark.parametrize(
    "spec",
    [{}, {"compatibility": {"allow": ["MinorVersion"]}}, {"traffic": {"service": {"name": "shared"}}}],
)
def test_the_revision_and_the_status_are_on_record_before_the_pods_are_made(spec):
    assert_status_came_first(play(partial(stories.install, **spec)).writes)


@pytest.mark.parametrize("downtime", [0, 600])
def test_a_replica_set_with_no_status_is_picked_up_whole_and_keeps_its_pods(downtime):
    def install(stage):
        stage.add_node("new", "r580")
        stories.deploy(stage).wait_phase("Healthy")

    def resume(stage):
        stage.add_node("new", "r580")
        chat = leave_a_bare_replica_set(stage)
        stage.run(downtime)
        stage.start_operator()
        chat.wait_phase("Healthy")

    resumed = play(resume)

    assert stories.end(resumed) == stories.end(play(install))
    assert [change.type for change in resumed.api.history["Pod"]].count("ADDED") == 2


def test_a_warning_is_on_record_before_the_pods_are_made():
    with Simulation() as stage:
        stage.add_node("new", "r580")
        chat = stories.deploy(stage, env=[{"name": "VLLM_USE_V1", "value": "1"}])
        chat.wait_phase("Healthy")

    assert [finding["code"] for finding in chat.status["findings"]] == ["VariableRemoved"]
    assert_status_came_first(stage.writes)


def test_a_replica_set_that_is_refused_leaves_only_its_cause(monkeypatch):
    def refusing(api, obj, dry_run=False, apply=Api.apply):
        if obj["kind"] == "ReplicaSet":
            raise Invalid("no such thing")
        return apply(api, obj, dry_run)

    monkeypatch.setattr(Api, "apply", refusing)
    with Simulation() as stage:
        stage.add_node("new", "r580")
        chat = stories.deploy(stage)
        chat.wait_phase("Blocked")
        stage.run(5)
        stage.assert_idle()

    statuses = [change.object["status"] for change in stage.api.history["VLLMDeployment"][1:]]
    assert [(status["phase"], status.get("rollout")) for status in statuses] == [("Blocked", None)]
    assert "no such thing" in chat.status["message"]


def test_a_replica_set_that_the_cache_does_not_show_is_no_reason_to_spin(monkeypatch):
    def unlabelling(api, obj, dry_run=False, apply=Api.apply):
        hidden = {"metadata": {"labels": None}} if obj["kind"] == "ReplicaSet" else {}
        return apply(api, merged(obj, hidden), dry_run)

    passes = count()

    def counted(world):
        assert next(passes) < 50
        return decide(world)

    monkeypatch.setattr(Api, "apply", unlabelling)
    monkeypatch.setattr(reconciler, "decide", counted)
    monkeypatch.setattr(Promises, "check", lambda _: None)  # They go by that label.
    with Simulation() as stage:
        stage.add_node("new", "r580")
        chat = stories.deploy(stage)
        stage.run(1)

    assert chat.status["phase"] == "Progressing"


def test_a_hold_before_any_status_does_not_leave_the_pods_to_themselves():
    with Simulation() as stage:
        stage.add_node("new", "r580", gpus=1)
        chat = leave_a_bare_replica_set(stage, gpus={"count": 1})
        stage.run(0.3)
        assert (len(stage.api.list("Pod")), chat.status) == (2, {})

        stage.lose_node("new", noticed_within=5)
        stage.start_operator()
        stage.run(5)
        chat.edit(replicas=0)
        stage.run(30)

    assert stage.api.list("Pod") == []
