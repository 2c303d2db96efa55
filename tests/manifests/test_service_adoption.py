import pytest

from tests.manifests.samples import spec
from vllm_fleet.api.deployment import Metadata, VLLMDeployment
from vllm_fleet.manifests.pod import pod_template
from vllm_fleet.manifests.revision import Revision
from vllm_fleet.manifests.service import WAY_BACK_ANNOTATION, ServiceAdoption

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
