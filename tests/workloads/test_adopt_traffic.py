"""`adopt` sends clients the way that they went, and only to pods that serve."""

import pytest

from tests.workloads.test_adopt import LABELS, beside, deployment, new_template, warnings
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.manifests.ports import find_port
from vllm_fleet.manifests.service_adoption import ServiceAdoption
from vllm_fleet.workloads.adopt.convert import convert
from vllm_fleet.workloads.adopt.notes import NotAdoptable

SERVING = "vllmfleet.io/deployment=chat,vllmfleet.io/traffic=serving"


def proxy(port_name="auth", name="proxy"):
    probe = {"httpGet": {"port": port_name}}
    return {"name": name, "ports": [{"name": port_name, "containerPort": 4180}], "readinessProbe": probe}


def service(name, target, port_name="web", **spec):
    ports = [{"name": port_name, "port": 80, "targetPort": target}]
    return beside("Service", name, **{"selector": LABELS, "ports": ports} | spec)


def options(adoption):
    return adoption.manifest["spec"].get("traffic", {}).get("service", {})


@pytest.mark.parametrize(
    ("sidecar", "target", "number"),
    [
        (proxy("http"), "http", 4180),
        (proxy(), "auth", 4180),
        (proxy(), 4180, 4180),
        ({"name": "proxy"}, 4180, 4180),
        (proxy(), 8000, 8000),
    ],
)
def test_the_operator_takes_the_service_over_to_the_same_process(sidecar, target, number):
    old, theirs = deployment(sidecars=[sidecar]), service("public", target)
    theirs["metadata"]["resourceVersion"] = "1"
    adoption = convert(old, [theirs])
    new, template = VLLMDeployment(**adoption.manifest), new_template(adoption)

    old_pods = [old["spec"]["template"]["spec"]]
    takeover = ServiceAdoption(new, theirs, template, old_pods, options(adoption)["targetPort"])

    assert takeover.obstacle is None
    [port] = takeover.patch()["spec"]["ports"]
    assert find_port(template["spec"], port["targetPort"]).number == number


def test_a_sidecars_port_named_http_is_renamed_with_its_probes():
    new = new_template(convert(deployment(sidecars=[proxy("http")])))
    assert new["spec"]["containers"][1] == proxy("http-4180")


def test_a_port_renamed_only_in_a_saved_copy_is_not_taken_for_vllms():
    adoption = convert(deployment(sidecars=[proxy()]), [service("public", "http")])
    assert "targetPort" not in options(adoption)
    assert "they will reach vLLM directly" in warnings(adoption)


def test_an_undeclared_sidecar_on_port_8000_is_refused():
    old = deployment(args=["m", "--port", "9000"], sidecars=[{"name": "proxy"}])
    with pytest.raises(NotAdoptable, match="leads to port 8000"):
        convert(old, [service("public", 8000)])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("sidecars", "right", "wrong"),
    [
        ([proxy()], service("a", "auth"), service("chat-metrics", 8000)),
        ([proxy()], service("a", "auth"), service("chat", 8000)),
        ([{"name": "proxy"}], service("a", 4180), service("chat", 8000)),
        ([], service("a", 8000), service("chat-metrics", 8000)),
        ([], service("a", 8000), service("b", 8000, "http-metrics")),
        ([], service("a", 8000, type="LoadBalancer"), service("b", 8000)),
        ([], service("a", 8000), service("b", 8000, clusterIP="None")),
        ([], service("a", 8000), service("b", 5555, type="NodePort")),
        ([proxy(name="gpu-exporter")], service("a", 8000), service("b", 4180)),
    ],
)
def test_the_clients_service_is_adopted(sidecars, right, wrong, order):
    assert options(convert(deployment(sidecars=sidecars), [right, wrong][::order]))["name"] == "a"


def test_the_clients_port_is_chosen_over_one_for_metrics():
    ports = [{"name": "metrics", "port": 8000}, {"name": "web", "port": 443, "targetPort": "auth"}]
    chosen = options(convert(deployment(sidecars=[proxy()]), [service("a", None, ports=ports)]))
    assert (chosen["port"], chosen["targetPort"]) == (443, "auth")


def test_a_service_that_cannot_be_adopted_still_shows_the_way():
    public = service("public", "http")
    public["metadata"]["ownerReferences"] = [{"kind": "K", "name": "n", "controller": True}]
    adoption = convert(deployment(sidecars=[proxy("http")]), [public, service("chat-metrics", 8000)])
    assert options(adoption) == {"targetPort": 4180}
    assert f"select {SERVING}, and give its port 80 the targetPort 4180." in warnings(adoption)


@pytest.mark.parametrize("selector", [{"pool": "a"}, {"matchLabels": {"pool": "a"}}])
def test_no_router_is_led_to_a_pod_that_does_not_serve(selector):
    old = deployment()
    routed = {"llm-d.ai/model": "m", "model.aibrix.ai/name": "m", "pool": "a"}
    old["spec"]["template"]["metadata"]["labels"] = LABELS | routed | {"team": "search"}

    adoption = convert(old, [beside("InferencePool", selector=selector)])

    assert adoption.manifest["spec"]["podTemplate"]["metadata"]["labels"] == {"team": "search"}
    advice = [note for note in (*adoption.notes.warnings, *adoption.notes.changes) if "router" in note]
    assert [SERVING in note for note in advice] == [True, True]
    assert "The InferencePool theirs" in warnings(adoption)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "::1"])
@pytest.mark.parametrize("services", [[], [service("public", "auth"), service("dead", 8000)]])
def test_a_vllm_that_only_its_pod_could_reach_stays_behind_its_proxy(host, services):
    chosen = options(convert(deployment(args=["m", "--host", host], sidecars=[proxy()]), services))
    assert (chosen["targetPort"], chosen.get("allowDirect")) == ("auth", None)


@pytest.mark.parametrize(
    ("fields", "services"),
    [
        ({}, []),
        ({}, [service("public", 8000)]),
        ({"sidecars": [{"name": "proxy"}]}, []),
        ({"sidecars": [proxy("metrics")]}, []),
        ({"sidecars": [proxy()]}, [service("public", 8000)]),
        ({"sidecars": [proxy()]}, [service("a", None, ports=[{"port": 4180}, {"port": 8000}])]),
        ({"sidecars": [proxy()], "env": [{"name": "VLLM_USE_RUST_FRONTEND", "value": "1"}]}, []),
    ],
)
def test_a_result_that_would_open_it_is_refused(fields, services):
    with pytest.raises(NotAdoptable, match="--host"):
        convert(deployment(args=["m", "--host=127.0.0.1"], **fields), services)


@pytest.mark.parametrize(
    ("other", "is_direct"),
    [
        (service("internal", 8000), True),
        (beside("InferencePool", selector=LABELS, targetPorts=[{"number": 8000}]), True),
        (beside("InferencePool", selector=LABELS, targetPortNumber=4180), None),
        (service("chat-metrics", 8000), None),
    ],
)
def test_clients_that_skip_the_proxy_today_are_not_shut_out(other, is_direct):
    adoption = convert(deployment(sidecars=[proxy()]), [service("public", "auth"), other])
    assert options(adoption).get("allowDirect") is is_direct


def test_the_proxys_port_is_chosen_over_vllms_in_one_service():
    ports = [{"name": "direct", "port": 8000}, {"name": "web", "port": 443, "targetPort": "auth"}]
    assert options(convert(deployment(sidecars=[proxy()]), [service("a", None, ports=ports)]))["port"] == 443


def test_adopting_again_after_the_takeover_gives_the_same_result():
    old, theirs = deployment(sidecars=[proxy("http")]), service("public", "http")
    theirs["metadata"]["resourceVersion"] = "1"
    first = convert(old, [theirs])
    patch = ServiceAdoption(VLLMDeployment(**first.manifest), theirs, new_template(first), (), 4180).patch()
    assert (
        convert(old, [theirs | patch | {"metadata": theirs["metadata"] | patch["metadata"]}]).manifest
        == first.manifest
    )
