"""A first install makes its pods before anything else, status included."""

from tests.crash import simulation, stories
from tests.crash.api import Api
from tests.crash.simulation import Simulation, play
from vllm_fleet.kube.errors import Invalid


def test_the_replica_set_is_the_first_write():
    assert "/replicasets/" in play(stories.install).writes[0]


def test_pods_that_became_ready_before_any_status_count_as_promoted(monkeypatch):
    undisturbed = stories.end(play(stories.install))
    monkeypatch.setattr(simulation, "RESTART_SECONDS", 600)

    assert stories.end(play(stories.install, lambda write: write == 1)) == undisturbed


def test_a_warning_is_on_record_before_the_pods_are_made():
    with Simulation() as stage:
        stage.add_node("new", "r580")
        chat = stories.deploy(stage, env=[{"name": "VLLM_USE_V1", "value": "1"}])
        chat.wait_phase("Healthy")

    assert [finding["code"] for finding in chat.status["findings"]] == ["VariableRemoved"]
    assert "/controllerrevisions/" in stage.writes[0]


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
