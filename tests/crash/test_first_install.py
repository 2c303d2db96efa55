"""A first install makes its pods before anything else, status included."""

from functools import partial
from itertools import count

import pytest

from tests.cluster import simulation
from tests.cluster.api import Api, merged
from tests.cluster.promises import Promises
from tests.cluster.simulation import Simulation, play
from tests.crash import stories
from vllm_fleet.clients.kube.errors import Invalid
from vllm_fleet.controllers.deployment import reconciler
from vllm_fleet.rollout.machine import decide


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
    with Simulation(lambda write: write == 1) as stage:
        stage.add_node("new", "r580", gpus=1)
        chat = stories.deploy(stage, gpus={"count": 1})
        stage.run(0.3)
        assert (len(stage.writes), chat.status) == (1, {})

        stage.lose_node("new", noticed_within=5)
        stage.run(5)
        chat.edit(replicas=0)
        stage.run(30)

    assert stage.api.list("Pod") == []


@pytest.mark.parametrize(
    "spec", [{"compatibility": {"allow": ["MinorVersion"]}}, {"traffic": {"service": {"name": "shared"}}}]
)
def test_a_choice_of_mode_or_of_the_services_name_is_on_record_before_the_pods_are_made(spec):
    assert "/controllerrevisions/" in play(partial(stories.install, **spec)).writes[0]
