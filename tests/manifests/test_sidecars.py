import pytest

from tests.manifests.samples import spec, template
from vllm_fleet.api.deployment import Metadata
from vllm_fleet.api.findings import Refusal
from vllm_fleet.api.rollout import DrainOptions
from vllm_fleet.manifests.drain import with_drain
from vllm_fleet.manifests.revision import Revision, controller_revision, read_revision

PROXY = {"name": "proxy", "image": "distroless"}
NATIVE = {"restartPolicy": "Always"}
HEALTH = {"httpGet": {"path": "/health", "port": 4180}}
HOOK = {"exec": {"command": ["/hook"]}}
AUTH = {"name": "auth", "containerPort": 4180}


def pod(*containers, init=(), rust="0", **drain):
    fields = {"podTemplate": {"spec": {"containers": list(containers), "initContainers": list(init)}}}
    fields["env"] = [{"name": "VLLM_USE_RUST_FRONTEND", "value": rust}]
    return with_drain(template(**fields), DrainOptions(**drain), Revision(spec(**fields)))["spec"]


def test_a_sidecar_becomes_native_and_starts_after_the_init_containers():
    fetch = {"name": "fetch", "image": "fetch"}
    result = pod(PROXY, init=[fetch])
    assert [each["name"] for each in result["containers"]] == ["vllm"]
    assert result["initContainers"] == [fetch, PROXY | NATIVE]


@pytest.mark.parametrize(("is_released", "containers"), [(False, ["vllm"]), (True, ["vllm", "proxy"])])
def test_a_revision_of_the_last_release_keeps_its_order_of_starting(is_released, containers):
    fields = {"podTemplate": {"spec": {"containers": [PROXY]}}}
    record = controller_revision(Metadata(name="chat", namespace="ml", uid="1"), Revision(spec(**fields)))
    if is_released:
        del record["metadata"]["annotations"]["vllmfleet.io/native-sidecars"]

    result = with_drain(template(**fields), DrainOptions(), read_revision(record))["spec"]

    assert [each["name"] for each in result["containers"]] == containers
    assert all("preStop" in each["lifecycle"] for each in result["containers"])


def test_a_pod_without_sidecars_gets_no_init_containers():
    assert "initContainers" not in with_drain(template(), DrainOptions(), Revision(spec()))["spec"]


def test_a_startup_probe_holds_up_readiness_and_liveness_but_not_vllm():
    startup = HEALTH | {"failureThreshold": 60, "initialDelaySeconds": 5}
    probes = {"startupProbe": startup | {"terminationGracePeriodSeconds": 1}, "livenessProbe": HEALTH}
    expected = {"readinessProbe": startup, "livenessProbe": HEALTH | {"initialDelaySeconds": 605}}
    assert pod(PROXY | probes)["initContainers"] == [PROXY | NATIVE | expected]


def test_a_readiness_probe_of_its_own_is_kept():
    [sidecar] = pod(PROXY | {"startupProbe": HEALTH, "readinessProbe": HOOK})["initContainers"]
    assert sidecar == PROXY | NATIVE | {"readinessProbe": HOOK}


def test_a_probe_with_text_for_a_number_is_refused():
    with pytest.raises(Refusal, match="periodSeconds"):
        pod(PROXY | {"startupProbe": HEALTH | {"periodSeconds": "5"}})


@pytest.mark.parametrize("is_native", [False, True])
def test_a_named_port_is_declared_where_every_kubernetes_version_finds_it(is_native):
    def handlers(port):
        return {
            "readinessProbe": {"tcpSocket": {"port": port}},
            "lifecycle": {"preStop": {"httpGet": {"port": port}}},
        }

    unnamed = {"containerPort": 9901}
    proxy = PROXY | {"ports": [AUTH, unnamed]} | handlers("auth")
    result = pod(init=[proxy | NATIVE]) if is_native else pod(proxy)
    assert result["containers"][0]["ports"][1:] == [AUTH]
    assert result["initContainers"] == [PROXY | NATIVE | {"ports": [unnamed]} | handlers(4180)]


@pytest.mark.parametrize("port", [AUTH | {"name": "http"}, AUTH | {"containerPort": 8000}])
def test_a_port_that_vllms_container_cannot_declare_twice_stays(port):
    result = pod(PROXY | {"ports": [port]})
    assert (len(result["containers"][0]["ports"]), result["initContainers"][0]["ports"]) == (1, [port])


def test_a_sidecar_whose_hook_may_wait_for_vllm_starts_beside_it_and_waits_for_the_drain():
    ready = {"httpGet": {"path": "v1/models?a=b", "port": 8000}}
    proxy = PROXY | {"lifecycle": {"postStart": HOOK}, "ports": [AUTH], "readinessProbe": ready}
    [vllm, sidecar] = pod(proxy)["containers"]
    assert sidecar["lifecycle"]["preStop"] == {"httpGet": {"path": "/vllm-fleet/drained", "port": 8000}}
    paths = '["/health", "/metrics", "/v1/models", "/vllm-fleet/drained"]'
    assert {"name": "VLLMFLEET_OPEN_PATHS", "value": paths} in vllm["env"]


@pytest.mark.parametrize(
    ("ports", "drain", "sleep"),
    [([AUTH], {}, 615), ([AUTH], {"timeout": "1h"}, 3615), ([], {"timeout": "1h"}, 615)],
)
def test_with_no_middleware_to_ask_such_a_sidecar_sleeps(ports, drain, sleep):
    proxy = PROXY | {"lifecycle": {"postStart": HOOK}, "livenessProbe": HEALTH, "ports": ports}
    [_, sidecar] = pod(proxy, rust="1", **drain)["containers"]
    assert sidecar["lifecycle"] == {"postStart": HOOK, "preStop": {"sleep": {"seconds": sleep}}}
    assert sidecar["livenessProbe"]["terminationGracePeriodSeconds"] == 30


def test_a_sidecar_with_both_hooks_is_left_alone():
    proxy = PROXY | {"lifecycle": {"postStart": HOOK, "preStop": HOOK}}
    assert pod(proxy)["containers"][1] == proxy


ISTIO = {"sidecar.istio.io/nativeSidecar": "true"}
LINKERD = {f"config.{stage}.linkerd.io/proxy-enable-native-sidecar": "true" for stage in ("alpha", "beta")}
WAIT = "config.alpha.linkerd.io/proxy-wait-before-exit-seconds"


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({}, ISTIO | LINKERD | {WAIT: "0"}),
        ({WAIT: "60"}, ISTIO),
        ({"config.linkerd.io/proxy-enable-native-sidecar": "false"}, ISTIO),
        ({"sidecar.istio.io/nativeSidecar": "false"}, LINKERD | {WAIT: "0"}),
    ],
)
def test_a_mesh_is_asked_for_a_native_sidecar_unless_the_user_has_chosen(theirs, ours):
    fields = {"podTemplate": {"metadata": {"annotations": theirs}}}
    metadata = with_drain(template(**fields), DrainOptions(), Revision(spec(**fields)))["metadata"]
    assert {k: v for k, v in metadata["annotations"].items() if "vllmfleet" not in k} == theirs | ours


def test_the_hook_learns_where_a_proxy_may_listen():
    hook = pod(PROXY | {"ports": [AUTH]})["containers"][0]["lifecycle"]["preStop"]["exec"]["command"]
    assert hook[-2] == "8000,4143,4180"
