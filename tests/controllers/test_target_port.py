"""Every Service leads through the user's proxy, and none to a port that its pods lack."""

import pytest

from tests.cluster.objects import REVISION, TRAFFIC, is_ready, is_terminating, label, name_of, serves
from tests.cluster.simulation import Simulation, digest_of
from tests.crash import stories

GATEWAY = {"gateway": {"parentRefs": [{"name": "public"}]}}
PAUSED = {"steps": [{"weight": 50}, {"pause": {}}], "keepPrevious": "10m"}


def proxy(name="auth", number=4180):
    return {"name": "proxy", "image": "proxy", "ports": [{"name": name, "containerPort": number}]}


def with_proxy(*port):
    return {"spec": {"containers": [proxy(*port)]}}


@pytest.fixture
def stage():
    with Simulation() as simulation:
        simulation.add_node("node", "r580")
        yield simulation


def targets(stage):
    """By revision, and under None that of the Service which clients call."""
    services = stage.api.list("Service")
    return {label(each, REVISION): each["spec"]["ports"][0]["targetPort"] for each in services}


def reason(chat):
    return next(each["reason"] for each in chat.status["conditions"] if each["type"] == "Ready")


def wait_reachable(stage, chat, phase):
    """Waits for the phase. Meanwhile each serving pod must have the port that the Service leads to."""

    def has_arrived():
        for pod in stage.api.list("Pod"):
            if is_ready(pod) and label(pod, TRAFFIC) == "serving" and not is_terminating(pod):
                ports = [port for each in pod["spec"]["containers"] for port in each.get("ports", ())]
                assert targets(stage)[None] in [port["name"] for port in ports], name_of(pod)
        return chat.is_in(phase)

    stage.wait_for(phase, has_arrived)


def their_service(stage, target, name="chat"):
    spec = {"selector": {"app": "old"}, "ports": [{"name": "web", "port": 8000, "targetPort": target}]}
    metadata = {"name": name, "namespace": stage.namespace}
    return stage.api.create({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})


@pytest.mark.parametrize("target", ["auth", 4180])
def test_every_service_leads_to_the_target_port(stage, target):
    traffic = GATEWAY | {"service": {"targetPort": target}}
    stories.deploy(stage, podTemplate=with_proxy(), traffic=traffic).wait_phase("Healthy")
    assert list(targets(stage).values()) == [target, target]


def test_the_gateway_follows_an_adopted_service_from_the_start_and_after_its_deletion(stage):
    their_service(stage, 4180, "public")
    traffic = GATEWAY | {"service": {"name": "public", "adopt": True}}
    stories.deploy(stage, podTemplate=with_proxy(), traffic=traffic).wait_phase("Healthy")

    stage.api.delete("Service", "public", stage.namespace)  # As `helm uninstall` does.
    stage.run(60)

    assert list(targets(stage).values()) == [4180, 4180]
    written = {change.object["spec"]["ports"][0]["targetPort"] for change in stage.api.history["Service"]}
    assert written == {4180}


def test_giving_a_service_back_does_not_open_the_gateway(stage):
    their_service(stage, 4180)
    chat = stories.deploy(stage, podTemplate=with_proxy(), traffic=GATEWAY | {"service": {"adopt": True}})
    chat.wait_phase("Healthy")

    chat.edit(traffic={"service": {"adopt": False}})
    chat.wait_phase("Blocked")
    stage.run(60)

    assert list(targets(stage).values()) == [4180, 4180]


def test_a_proxys_port_named_http_is_not_handed_to_vllm(stage):
    before = their_service(stage, "http")
    gpu = {"nvidia.com/gpu": "1"}
    vllm = {"name": "main", "image": f"vllm@{digest_of('v0.33.0')}"}
    vllm["resources"] = {"limits": gpu, "requests": gpu}
    template = {
        "metadata": {"labels": {"app": "old"}, "annotations": {}},
        "spec": {"containers": [vllm, proxy("http")]},
    }
    metadata, spec = {"name": "old", "namespace": stage.namespace}, {"replicas": 1, "template": template}
    stage.api.create({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata, "spec": spec})
    stage.wait_for("the old pod", lambda: stage.api.list("Pod"))

    traffic = {"service": {"adopt": True, "targetPort": "http"}}
    chat = stories.deploy(stage, podTemplate=with_proxy(), traffic=traffic)
    stage.run(120)

    assert stage.api.get("Service", "chat", stage.namespace) == before
    assert reason(chat) == "ServiceNotAdoptable"

    chat.edit(traffic={"service": {"targetPort": "auth"}})
    chat.wait_phase("Healthy")
    assert targets(stage) == {None: "auth"}


def test_a_new_proxy_takes_over_once_no_revision_without_it_serves(stage):
    chat = stories.deploy(stage, rollout=PAUSED, traffic=GATEWAY)
    chat.wait_phase("Healthy")
    old = chat.status["stable"]["revision"]

    chat.edit(podTemplate=with_proxy(), traffic={"service": {"targetPort": "auth"}})
    wait_reachable(stage, chat, "Paused")
    new = chat.status["target"]["revision"]
    assert targets(stage) == {None: "http", old: "http", new: "auth"}

    chat.command("promote", new)
    wait_reachable(stage, chat, "Healthy")
    assert targets(stage) == {None: "auth", old: "http", new: "auth"}

    stage.run(660)
    assert (targets(stage), chat.status.get("previousTargetPort")) == ({None: "auth", new: "auth"}, None)
    stage.assert_idle()


@pytest.mark.parametrize("is_adopted", [False, True])
@pytest.mark.parametrize("event", ["abort", "loss"])
def test_only_a_person_sends_clients_back_to_pods_without_the_proxy(event, is_adopted):
    def look(_):
        """After each write, which the operator does not survive."""
        for pod in filter(serves, stage.api.list("Pod")):
            ports = [port["name"] for port in pod["spec"]["containers"][0]["ports"]]
            assert targets(stage)[None] in ports, name_of(pod)
        return True

    with Simulation() as stage:
        stage.add_node("node", "r580")
        if is_adopted:
            their_service(stage, "http")
        rollout = {"steps": [], "keepPrevious": "10m"}
        chat = stories.deploy(stage, rollout=rollout, traffic={"service": {"adopt": is_adopted}})
        chat.wait_phase("Healthy")
        chat.edit(podTemplate=with_proxy(), traffic={"service": {"targetPort": "auth"}})
        wait_reachable(stage, chat, "Healthy")
        stage.run(5)
        assert targets(stage) == {None: "auth"}

        stage.is_fatal = look
        if event == "abort":
            chat.command("abort", chat.status["stable"]["revision"])
        else:
            lost = list(filter(serves, stage.api.list("Pod")))
            stage.excuse_loss_of(lost, 120)
            for pod in lost:
                stage.api.delete("Pod", name_of(pod), stage.namespace)
        stage.run(15)
        port = {None: "http" if event == "abort" else "auth"}
        assert (targets(stage), any(map(serves, stage.api.list("Pod")))) == (port, event == "abort")

        stage.run(120)
        assert (targets(stage), any(map(serves, stage.api.list("Pod")))) == (port, True)


@pytest.mark.parametrize(
    "edit",
    [
        {"podTemplate": None},
        {"traffic": {"service": {"targetPort": "typo"}}},
        {"traffic": {"service": {"targetPort": 4181}}},
        {"podTemplate": with_proxy("renamed"), "traffic": {"service": {"targetPort": "renamed"}}},
    ],
)
def test_a_spec_whose_pods_would_be_unreachable_changes_nothing(stage, edit):
    traffic = GATEWAY | {"service": {"targetPort": "auth"}}
    chat = stories.deploy(stage, podTemplate=with_proxy(), traffic=traffic)
    chat.wait_phase("Healthy")
    before = targets(stage), stage.api.list("Pod")

    chat.edit(**edit)
    stage.run(120)

    assert (chat.status["phase"], reason(chat)) == ("Blocked", "TargetPortNotFound")
    assert (targets(stage), stage.api.list("Pod")) == before


def test_a_port_can_be_renamed_by_way_of_its_number(stage):
    chat = stories.deploy(stage, podTemplate=with_proxy(), traffic={"service": {"targetPort": "auth"}})
    chat.wait_phase("Healthy")
    chat.edit(podTemplate=with_proxy("renamed"), traffic={"service": {"targetPort": 4180}})
    chat.wait_phase("Healthy")
    assert targets(stage) == {None: 4180}


def test_a_proxy_can_be_removed_with_its_target_port(stage):
    chat = stories.deploy(stage, podTemplate=with_proxy(), traffic={"service": {"targetPort": "auth"}})
    chat.wait_phase("Healthy")
    chat.edit(podTemplate=None, traffic=None)
    chat.wait_phase("Healthy")
    assert targets(stage) == {None: "http"}
    assert "targetPort" not in chat.status
