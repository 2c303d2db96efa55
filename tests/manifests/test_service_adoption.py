import pytest

from tests.manifests.samples import spec
from vllm_fleet.api.deployment import Metadata, VLLMDeployment
from vllm_fleet.api.status import Status
from vllm_fleet.manifests.pod import pod_template
from vllm_fleet.manifests.revision import Revision
from vllm_fleet.manifests.service_adoption import WAY_BACK_ANNOTATION, ServiceAdoption

WEB = {"name": "web", "port": 80, "targetPort": 8080, "nodePort": 30080}
SERVICE = {"metadata": {"resourceVersion": "7"}, "spec": {"selector": {"app": "old"}, "ports": [WEB]}}


def merge(base, patch):
    """A JSON merge patch."""
    if not isinstance(patch, dict):
        return patch
    merged = (base or {}) | {key: merge((base or {}).get(key), value) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if value is not None}


def adoption(service, uid="1", **fields):
    wanted = spec(traffic={"service": {"port": 80, "adopt": True}}, **fields)
    deployment = VLLMDeployment(metadata=Metadata(name="chat", uid=uid), spec=wanted)
    return ServiceAdoption(deployment, service, pod_template("chat", Revision(wanted)))


def test_a_port_keeps_all_but_its_target():
    adopted = merge(SERVICE, adoption(SERVICE).patch())
    assert adopted["spec"]["ports"] == [WEB | {"targetPort": "http"}]
    assert (adoption(SERVICE).is_in_force, adoption(adopted).is_in_force) == (False, True)


def test_a_proxy_in_front_of_vllm_is_not_bypassed():
    proxy = {"spec": {"containers": [{"name": "proxy", "ports": [{"containerPort": 8080}]}]}}
    assert adoption(SERVICE, podTemplate=proxy).patch()["spec"]["ports"] == [WEB]


def test_the_way_back_survives_a_repair_and_a_new_owner():
    adopted = merge(SERVICE, adoption(SERVICE).patch())
    upgraded = merge(adopted, {"spec": SERVICE["spec"]})
    for again in (adoption(upgraded), adoption(adopted, uid="2")):
        assert not again.is_in_force
        assert WAY_BACK_ANNOTATION not in again.patch()["metadata"]["annotations"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"metadata": {"ownerReferences": [{"kind": "K", "name": "n", "controller": True}]}}, "K n controls"),
        ({"metadata": {"labels": {"vllmfleet.io/deployment": "other"}}}, "VLLMDeployment other has it"),
        ({"spec": {"selector": None}}, "selects no pods"),
        ({"spec": {"publishNotReadyAddresses": True}}, "not ready"),
        ({"spec": {"ports": [{"port": 81}]}}, "no TCP port 80"),
        ({"spec": {"ports": [WEB, {"port": 9090}]}}, "9090, which the new pods"),
        ({"spec": {"selector": {"app": None, "app.kubernetes.io/name": "vllm"}}}, "before they can carry"),
    ],
)
def test_a_service_that_would_lose_requests_or_has_an_owner_is_refused(change, cause):
    assert cause in adoption(merge(SERVICE, change)).obstacle.message


def sidecar(name="proxy", port_name="auth", number=4180):
    return {"name": name, "ports": [{"name": port_name, "containerPort": number}]}


def old_pod(*sidecars):
    gpu = {"limits": {"nvidia.com/gpu": 1}}
    return {"containers": [*sidecars, sidecar("main", "api", 8080) | {"resources": gpu}]}


def takeover(targets, old, new, stated=None):
    ports = [{"port": 80 + index, "targetPort": target} for index, target in enumerate(targets)]
    options = {"port": 80, "adopt": True, "targetPort": stated}
    wanted = spec(traffic={"service": options}, podTemplate={"spec": {"containers": new}})
    deployment = VLLMDeployment(metadata=Metadata(name="chat", uid="1"), spec=wanted)
    service = merge(SERVICE, {"spec": {"ports": ports}})
    return ServiceAdoption(deployment, service, pod_template("chat", Revision(wanted)), old, stated)


@pytest.mark.parametrize(
    ("targets", "old", "new", "stated", "cause"),
    [
        (["http"], [old_pod(sidecar(port_name="http"))], [sidecar()], None, "proxy, and would lead to vLLM"),
        (["http"], [old_pod(sidecar(port_name="http"))], [sidecar()], "http", "would lead to vLLM"),
        ([8000], [old_pod(sidecar(number=8000))], [sidecar()], None, "would lead to vLLM"),
        ([4180], [old_pod(sidecar())], [], None, "would lead to vLLM"),
        (["auth"], [old_pod(sidecar())], [sidecar("logs", number=9)], None, "port 9 of logs"),
        (["api"], [old_pod()], [sidecar(port_name="api")], None, "main, and would lead to port 4180"),
        ([8080, "http"], [old_pod(sidecar(port_name="http"))], [sidecar()], None, "port 81 leads to the"),
        (["http"], [], [sidecar()], None, "may be vLLM's or a sidecar's"),
        ([4180], [old_pod({"name": "proxy"})], [], None, "may be vLLM's or a sidecar's"),
    ],
)
def test_a_takeover_never_changes_which_container_a_port_reaches(targets, old, new, stated, cause):
    assert cause in takeover(targets, old, new, stated).obstacle.message


@pytest.mark.parametrize(
    ("target", "old", "stated", "result"),
    [
        ("http", [old_pod(sidecar(port_name="http"))], 4180, 4180),
        ("auth", [old_pod(sidecar())], None, "auth"),
        ("api", [old_pod(sidecar())], None, "http"),
        ("api", [old_pod()], "auth", "auth"),
        (8080, [], "http", "http"),
    ],
)
def test_a_port_follows_its_container(target, old, stated, result):
    taken = takeover([target], old, [sidecar()], stated)
    assert taken.obstacle is None
    assert taken.patch()["spec"]["ports"] == [{"port": 80, "targetPort": result}]


def test_a_reset_service_returns_to_the_recorded_port():
    taken = takeover(["http"], [], [sidecar()], 4180)
    reset = merge(merge(taken.service, taken.patch()), {"spec": taken.service["spec"]})
    recorded = taken.deployment.model_copy(update={"status": Status(target_port=4180)})
    assert ServiceAdoption(recorded, reset, taken.template).current_target == 4180
