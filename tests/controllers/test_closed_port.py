"""Behind a proxy vLLM's port is closed, and never while a Service may lead there."""

import pytest

from tests.cluster import backup
from tests.cluster.objects import REVISION, label, serves
from tests.cluster.simulation import Simulation
from tests.controllers.test_target_port import GATEWAY, PAUSED, proxy, targets, their_service, with_proxy
from tests.crash import stories

AUTH = {"service": {"targetPort": "auth"}}
SECOND = proxy("second", 4181) | {"name": "second"}


def state(pod):
    word, _, since = pod["metadata"]["annotations"].get("vllmfleet.io/port", "none 0").partition(" ")
    return word, int(since)


def states(stage):
    return {state(pod)[0] for pod in stage.api.list("Pod")}


def open_because(chat):
    found = (each for each in chat.status["conditions"] if each["type"] == "PortOpen")
    return next((each["message"] for each in found if each["status"] == "True"), None)


@pytest.fixture
def stage():
    """After each write, a pod that a Service reaches at vLLM's port must know that it is open."""

    def look(_):
        for revision, target in targets(stage).items():
            for pod in filter(serves, stage.api.list("Pod")):
                if target in ("http", 8000) and revision in (None, label(pod, REVISION)):
                    word, since = state(pod)
                    assert word != "closed"
                    assert since <= stage.loop.unix_time()
        return False

    with Simulation() as stage:
        stage.add_node("node", "r580")
        stage.is_fatal = look
        yield stage


def healthy(stage, **spec):
    chat = stories.deploy(stage, **spec)
    chat.wait_phase("Healthy")
    return chat


@pytest.mark.parametrize(
    ("pod", "target"),
    [
        ({"containers": [proxy()]}, "auth"),
        ({"containers": [SECOND, proxy()]}, 4180),
        ({"initContainers": [proxy() | {"restartPolicy": "Always"}]}, "auth"),
        ({"containers": [{"name": "vllm", "ports": [{"containerPort": 4180}]}]}, 4180),
    ],
)
def test_pods_behind_a_proxy_are_created_closed(stage, pod, target):
    chat = healthy(stage, podTemplate={"spec": pod}, traffic=GATEWAY | {"service": {"targetPort": target}})
    assert {state(change.object) for change in stage.api.history["Pod"]} == {("closed", 0)}
    assert (set(targets(stage).values()), open_because(chat)) == ({target}, None)
    stage.assert_idle()


@pytest.mark.parametrize(
    ("spec", "word"),
    [
        ({}, "none"),
        ({"podTemplate": with_proxy()}, "open"),
        ({"podTemplate": with_proxy(), "traffic": {"service": {"targetPort": 8000}}}, "open"),
        (
            {"podTemplate": with_proxy(), "traffic": {"service": {"targetPort": 4180, "allowDirect": True}}},
            "open",
        ),
    ],
)
def test_other_pods_are_open(stage, spec, word):
    chat = healthy(stage, **spec)
    assert (states(stage), open_because(chat)) == ({word}, None)


def test_running_pods_close_after_the_service_has_moved_and_open_before_it_returns(stage):
    chat = healthy(stage, podTemplate=with_proxy(), traffic=GATEWAY)
    pods, edited = {pod["metadata"]["uid"] for pod in stage.api.list("Pod")}, stage.loop.unix_time()

    chat.edit(traffic=AUTH, drain={"propagation": "15s"})
    stage.run(5)
    assert {(state(pod)[0], state(pod)[1] >= edited + 30) for pod in stage.api.list("Pod")} == {
        ("closed", True)
    }

    chat.edit(traffic={"service": None})
    stage.run(100)
    assert (states(stage), set(targets(stage).values()), chat.status["phase"]) == (
        {"open"},
        {"auth"},
        "Progressing",
    )
    stage.run(30)
    assert (set(targets(stage).values()), chat.status["phase"]) == ({"http"}, "Healthy")
    assert {pod["metadata"]["uid"] for pod in stage.api.list("Pod")} == pods


def test_a_proxy_is_removed_once_the_old_pods_have_opened(stage):
    chat = healthy(stage, podTemplate=with_proxy(), traffic=AUTH)
    chat.edit(podTemplate=None, traffic=None)
    stage.run(5)
    assert chat.status["phase"] == "Progressing"
    chat.wait_phase("Healthy")
    assert targets(stage) == {None: "http"}


@pytest.mark.parametrize("then", [None, "abort", "rename and abort"])
def test_a_new_proxys_pods_stay_open_while_the_service_could_go_back(stage, then):
    chat = healthy(stage, rollout={"steps": [], "keepPrevious": "10m"})
    chat.edit(podTemplate=with_proxy(), traffic=AUTH)
    chat.wait_phase("Healthy")
    assert "keepPrevious" in open_because(chat)
    if then == "rename and abort":
        chat.edit(traffic={"service": {"targetPort": 4180}})
        stage.run(5)
    if then:
        chat.command("abort", chat.status["stable"]["revision"])
    stage.run(700)
    assert (states(stage), targets(stage)) == (
        ({"none"}, {None: "http"}) if then else ({"closed"}, {None: "auth"})
    )
    assert bool(open_because(chat)) == bool(then)


def test_a_change_of_proxy_and_its_rollback_open_nothing(stage):
    chat = healthy(stage, podTemplate=with_proxy(), traffic=GATEWAY | AUTH, rollout=PAUSED)
    chat.edit(
        podTemplate={"spec": {"containers": [proxy(), SECOND]}}, traffic={"service": {"targetPort": 4181}}
    )
    chat.wait_phase("Paused")
    chat.command("abort", chat.status["target"]["revision"])
    stage.run(120)
    assert (chat.status["phase"], set(targets(stage).values())) == ("RolledBack", {"auth"})
    assert {state(change.object) for change in stage.api.history["Pod"]} == {("closed", 0)}


def test_status_says_that_the_rust_front_end_stays_open(stage):
    env = [{"name": "VLLM_USE_RUST_FRONTEND", "value": "1"}]
    chat = healthy(stage, podTemplate=with_proxy(), traffic=AUTH, env=env)
    assert "NetworkPolicy" in open_because(chat)


@pytest.mark.parametrize(("name", "word"), [("internal", "open"), ("http-metrics", "closed")])
def test_an_adopted_services_second_port_goes_on_reaching_vllm(stage, name, word):
    ports = [*their_service(stage, 4180)["spec"]["ports"], {"name": name, "port": 81, "targetPort": 8000}]
    stage.api.patch("Service", "chat", stage.namespace, {"spec": {"ports": ports}})
    chat = healthy(stage, podTemplate=with_proxy(), traffic={"service": {"adopt": True}})
    assert (states(stage), bool(open_because(chat))) == ({word}, word == "open")


@pytest.mark.parametrize("event", ["restore", "orphan"])
@pytest.mark.parametrize("service", [AUTH["service"], {"adopt": True}, {"adopt": True, "targetPort": "auth"}])
def test_a_deployment_that_comes_back_opens_nothing(stage, service, event):
    if "adopt" in service:
        their_service(stage, "auth")
    chat = healthy(stage, podTemplate=with_proxy(), traffic=GATEWAY | {"service": service})
    saved = backup.back_up(stage.api, chat.get())
    stage.excuse_loss_of(stage.api.list("Pod"), 600)
    if event == "restore":
        backup.lose(stage, chat.get())
    else:
        backup.orphan(stage.api, saved)

    backup.restore(stage.api, saved)
    stage.run(300)

    assert chat.status["phase"] == "Healthy", chat.status["message"]
    assert {state(change.object) for change in stage.api.history["Pod"]} == {("closed", 0)}
    assert {each.object["spec"]["ports"][0]["targetPort"] for each in stage.api.history["Service"]} == {
        "auth"
    }
